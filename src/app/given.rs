//! A program's own flags, on their way into a recording and out again.

use clap::{
    Arg, ArgAction, ArgMatches, Args,
    builder::{FalseyValueParser, TypedValueParser},
    error::ErrorKind,
    parser::ValueSource,
};

use super::exit::Exit;

fn command<Flags: Args>() -> clap::Command {
    Flags::augment_args(clap::Command::new("").no_binary_name(true).args_override_self(true))
}

/// A misspelt name would let the secret into a recording.
pub fn check_secret<Flags: Args>(secret: &[&str]) -> Result<(), Exit> {
    let command = command::<Flags>();
    let names = Vec::from_iter(command.get_arguments().map(name_of));
    match secret.iter().find(|name| !names.contains(name)) {
        Some(name) => Err(Exit::Usage(format!("App::secret_flag: {name:?} is not one of the flags {names:?}"))),
        None => Ok(()),
    }
}

fn name_of(flag: &Arg) -> &str {
    flag.get_long().unwrap_or(flag.get_id().as_str())
}

/// Those that were given, on the command line or in the environment, as arguments. The `secret` ones lose their values.
pub fn as_arguments<Flags: Args>(matches: &ArgMatches, secret: &[&str]) -> Vec<String> {
    let (command, mut arguments) = (command::<Flags>(), Vec::new());
    let was_given = |flag: &&Arg| {
        matches.value_source(flag.get_id().as_str()).is_some_and(|source| source != ValueSource::DefaultValue)
    };
    let mut given = Vec::from_iter(command.get_arguments().filter(was_given));
    let first_after_dashes = put_in_order(&mut given, &command, matches);
    for (place, flag) in given.into_iter().enumerate() {
        if Some(place) == first_after_dashes {
            arguments.push("--".into());
        }
        let id = flag.get_id().as_str();
        let name =
            flag.get_long().map(|long| format!("--{long}")).or(flag.get_short().map(|short| format!("-{short}")));
        let is_secret = secret.contains(&name_of(flag));
        for values in matches.get_raw_occurrences(id).into_iter().flatten() {
            let values =
                Vec::from_iter(values.map(|value| if is_secret { "redacted".into() } else { value.to_string_lossy() }));
            let times = match flag.get_action() {
                // Such as `--prune=false`.
                _ if flag.get_num_args().is_some_and(|count| count.takes_values()) => None,
                ArgAction::Count => Some(matches.get_count(id)),
                ArgAction::SetTrue | ArgAction::SetFalse
                    if matches.value_source(id) == Some(ValueSource::CommandLine) =>
                {
                    Some(1)
                }
                ArgAction::SetTrue => Some(value_of_switch(&command, matches, id).into()),
                ArgAction::SetFalse => Some((!value_of_switch(&command, matches, id)).into()),
                _ => None,
            };
            match (&name, times, flag.get_value_delimiter()) {
                (Some(name), Some(times), _) => arguments.extend((0..times).map(|_| name.clone())),
                (Some(name), None, Some(delimiter)) if !values.is_empty() => {
                    arguments.push(format!("{name}={}", values.join(&delimiter.to_string())));
                }
                (Some(name), None, None) if values.len() == 1 => arguments.push(format!("{name}={}", values[0])),
                _ => arguments.extend(name.iter().cloned().chain(values.into_iter().map(String::from))),
            }
        }
    }
    arguments
}

/// What a switch's variable in the environment says. If its parser gives another type than `bool`, it counts as written.
fn value_of_switch(command: &clap::Command, matches: &ArgMatches, id: &str) -> bool {
    let as_written = || FalseyValueParser::new().parse_ref(command, None, matches.get_raw(id)?.next()?).ok();
    matches.try_get_one(id).ok().flatten().copied().or_else(as_written).unwrap_or_default()
}

/// Sorts them so that none passes for a value of the one before it. Says which is the first to need `--` before it.
fn put_in_order(given: &mut [&Arg], command: &clap::Command, matches: &ArgMatches) -> Option<usize> {
    let values_of = |flag: &Arg| matches.get_raw(flag.get_id().as_str()).into_iter().flatten();
    let is_declared_last = |flag: &Arg| flag.is_last_set() || flag.is_trailing_var_arg_set();
    // It would take the next word for one more value, even `--`. A single value is written with `=`, which prevents that.
    let is_greedy = |flag: &Arg| {
        let last_occurrence = matches.get_raw_occurrences(flag.get_id().as_str()).and_then(Iterator::last);
        let count = last_occurrence.map_or(0, Iterator::count);
        let has_room = flag.get_num_args().is_some_and(|range| count < range.max_values());
        !flag.is_positional() && flag.is_allow_hyphen_values_set() && has_room && count != 1
    };
    let needs_dashes = |flag: &Arg| {
        let has_a_hyphen = values_of(flag).any(|value| value.as_encoded_bytes().starts_with(b"-"));
        flag.is_positional() && (has_a_hyphen || flag.is_allow_hyphen_values_set())
    };
    let positionals_go_last = given.iter().any(|flag| needs_dashes(flag))
        && !given.iter().any(|flag| is_greedy(flag))
        && !command.get_arguments().any(is_declared_last);

    let follows_dashes = |flag: &Arg| is_declared_last(flag) || (positionals_go_last && flag.is_positional());
    // Otherwise they go first: after a flag that takes many values, they would pass for some of those.
    given.sort_by_key(|flag| (follows_dashes(flag), !flag.is_positional(), is_greedy(flag)));
    given.iter().position(|flag| follows_dashes(flag))
}

/// Prints the flags and ends the process, if `arguments` has `--help`.
pub fn answer_a_call_for_help<Flags: Args>(arguments: &[String]) {
    if let Err(help) = command::<Flags>().try_get_matches_from(arguments)
        && help.kind() == ErrorKind::DisplayHelp
    {
        help.exit();
    }
}

pub fn parse<Flags: Args>(arguments: &[String]) -> Result<Flags, Exit> {
    let parsed =
        command::<Flags>().try_get_matches_from(arguments).and_then(|matches| Flags::from_arg_matches(&matches));
    let first_paragraph =
        |text: &str| Vec::from_iter(text.lines().take_while(|line| !line.is_empty()).map(str::trim)).join(" ");
    parsed.map_err(|error| Exit::Usage(first_paragraph(&error.to_string()).replace("error: ", "")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Args)]
    struct Every {
        #[arg(long)]
        switch: bool,
        #[arg(short, action = ArgAction::Count)]
        loud: u8,
        #[arg(long)]
        repeated: Vec<String>,
        #[arg(long, value_delimiter = ',')]
        list: Vec<u8>,
        #[arg(long, num_args = 2..)]
        pair: Vec<String>,
        #[arg(long, default_value = "as it is")]
        unset: String,
        #[arg(long)]
        token: String,
        place: Option<String>,
        #[arg(last = true)]
        rest: Vec<String>,
    }

    #[test]
    fn every_kind_of_flag_comes_back_as_it_was_but_for_a_secret() {
        let line =
            "here --switch -lll --repeated=a,b --repeated=-c --list=1,2 --list=3 --token=hunter2 --pair x y -- z";
        let matches = command::<Every>().get_matches_from(line.split(' '));
        let kept = as_arguments::<Every>(&matches, &["token"]);
        let expected = Vec::from_iter(line.replace("hunter2", "redacted").split(' ').map(String::from));
        assert_eq!(parse::<Every>(&kept).unwrap(), parse::<Every>(&expected).unwrap());
        assert!(!kept.concat().contains("unset"));
    }

    #[test]
    fn values_with_hyphens_an_empty_list_and_mapped_switches_come_back_as_they_were() {
        #[derive(Debug, PartialEq, Args)]
        struct Odd {
            #[arg(long, num_args = 1.., allow_hyphen_values = true)]
            passed_on: Vec<String>,
            #[arg(long, num_args = 0.., value_delimiter = ',')]
            list: Option<Vec<String>>,
            #[arg(long)]
            switch: bool,
            places: Vec<String>,
        }
        #[derive(Debug, PartialEq, Args)]
        struct PassedOn {
            #[arg(long)]
            switch: bool,
            #[arg(allow_hyphen_values = true)]
            words: Vec<String>,
        }
        #[derive(Debug, PartialEq, Args)]
        struct Mapped {
            #[arg(long, action = ArgAction::SetTrue, value_parser = FalseyValueParser::new().map(u32::from))]
            on: u32,
            #[arg(long, action = ArgAction::SetFalse, value_parser = FalseyValueParser::new().map(u32::from))]
            off: u32,
            #[arg(long = "no-prune", action = ArgAction::SetTrue, value_parser = FalseyValueParser::new().map(|on| !on))]
            prune: bool,
            #[arg(long, default_value_t = true, num_args = 0..=1)]
            wait: bool,
        }
        fn check<Flags: Args + std::fmt::Debug + PartialEq>(line: &str) {
            let typed = Vec::from_iter(line.split(' ').map(String::from));
            let kept = as_arguments::<Flags>(&command::<Flags>().get_matches_from(&typed), &[]);
            assert_eq!(parse::<Flags>(&kept).unwrap(), parse::<Flags>(&typed).unwrap(), "{kept:?}");
        }
        check::<Odd>("- --switch --passed-on --wait --atomic");
        check::<Odd>("--list --switch");
        check::<Odd>("--passed-on=a -- -x");
        check::<Odd>("--switch -- here -there");
        check::<PassedOn>("--switch -x foo");
        check::<PassedOn>("--switch foo");
        check::<Mapped>("--on --off --no-prune --wait=false");
    }

    #[test]
    fn a_secret_flag_that_does_not_exist_is_refused() {
        let is_accepted = |name| check_secret::<Every>(&[name]).is_ok();
        assert_eq!(["token", "place", "--token", "tokn"].map(is_accepted), [true, true, false, false]);
    }
}
