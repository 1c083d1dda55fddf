use crate::harness::*;

fn said(arguments: &[&str]) -> (Option<i32>, String) {
    let output = controller_manager(arguments);
    (output.status.code(), String::from_utf8(output.stdout).unwrap() + &String::from_utf8_lossy(&output.stderr))
}

#[test]
fn bad_usage_exits_2_and_names_the_flag() {
    for (flags, expected) in [
        (&["--controllers=nodelnik"][..], "--controllers: there is no \"nodelnik\"; there are nodelink"),
        (&["--controllers", "-nodelink,*"], "--controllers: that leaves no controller"),
        (&["--leader-elect=maybe"], "--leader-elect"),
        (&["--leader-elect-lease-duration=15"], "with its unit"),
        (&["--leader-elect-renew-deadline=1m30s", "-v=4"], "lease duration must be longer than the renew deadline"),
        (&["--gce-endpoint=https://user:secret@127.0.0.1"], "--gce-endpoint: it may hold no user"),
        (&["--kube-api-qps=0"], "--kube-api-qps"),
        (&["--kubeconfig=/nonexistent/config"], "/nonexistent/config"),
        (&["replay", "/nonexistent/run.jsonl"], "/nonexistent/run.jsonl: No such file"),
    ] {
        assert_refused(flags, expected);
    }
}

#[test]
fn a_replay_that_differs_exits_1_with_a_diff() {
    let edited = tempfile::NamedTempFile::new().unwrap();
    let recording = std::fs::read_to_string("testdata/format-1.jsonl").unwrap();
    let edit = |line: &str| {
        if line.contains(r#""method":"PATCH""#) {
            line.replace(r#""role":"gpu""#, r#""role":"cpu""#)
        } else {
            line.into()
        }
    };
    std::fs::write(&edited, recording.lines().map(edit).collect::<Vec<_>>().join("\n")).unwrap();
    let (status, text) = said(&["replay", edited.path().to_str().unwrap()]);
    assert!(status == Some(1) && text.contains("-        \"role\": \"cpu\"\n+        \"role\": \"gpu\""), "{text}");
}

#[test]
fn explain_tells_every_stage() {
    let (status, text) = said(&["replay", "testdata/format-1.jsonl", "--explain"]);
    assert_eq!(status, Some(0));
    for stage in ["event", "fifo", "store", "handler", "queue", "sync", "write", "backoff", "delay", "done"] {
        assert!(text.lines().any(|line| line.split_whitespace().nth(1) == Some(stage)), "no {stage} in {text}");
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (status, script) = said(&["completions", shell]);
        assert!(status == Some(0) && script.contains("machine-namespace"), "{shell}");
    }
}

#[test]
fn bash_completes_the_flags_of_a_subcommand() {
    let tab = r#"source <("$0" completions bash); COMP_WORDS=(controller-manager replay --ex); COMP_CWORD=2
        "$(complete -p controller-manager | grep -o ' _[^ ]*' | tr -d ' ')" controller-manager --ex replay
        echo "${COMPREPLY[@]}""#;
    let bash = std::process::Command::new("bash").args(["-c", tab, env!("CARGO_BIN_EXE_controller-manager")]).output();
    assert_eq!(String::from_utf8(bash.unwrap().stdout).unwrap(), "--explain\n");
}

#[test]
fn a_replay_notices_a_missing_exit_and_an_extra_event_long_before_an_abrupt_end() {
    let replay = |fixture: &str, edit: &dyn Fn(&str) -> Option<String>| {
        let (edited, text) = (tempfile::NamedTempFile::new().unwrap(), std::fs::read_to_string(fixture).unwrap());
        std::fs::write(&edited, text.lines().filter_map(edit).collect::<Vec<_>>().join("\n")).unwrap();
        said(&["replay", edited.path().to_str().unwrap()])
    };
    let no_exit = |line: &str| Some(line.replace(r#""flags":["#, r#""flags":["--exit-on-node-change=false","#));
    let (status, text) = replay("testdata/node-manager.jsonl", &no_exit);
    assert!(status == Some(1) && text.contains("missing failure of the manager"), "{text}");

    let no_event = |line: &str| match line {
        _ if line.contains("AmbiguousMachine") => None,
        _ if line.contains(r#""is":"stop""#) => Some(r#"{"at":60,"is":"stop","ending":"busy"}"#.into()),
        _ => Some(line.into()),
    };
    let (status, text) = replay("testdata/format-1.jsonl", &no_event);
    assert!(status == Some(1) && text.contains("extra POST /api/v1/namespaces/default/events"), "{text}");
}

#[test]
fn an_empty_kubeconfig_flag_is_no_flag_as_with_kubectl() {
    assert_refused(&["--kubeconfig="], "/nonexistent");
}

#[test]
fn an_empty_optional_flag_is_no_flag_as_with_kube_controller_manager() {
    let flags = ["drive", "testdata/kubectl/nodes.json", "--", "--controllers=node-ipam", "--allocate-node-cidrs"];
    let empty = [
        "--service-cluster-ip-range=",
        "--machine-namespace=",
        "--gateway-namespace=",
        "--machine-api-version=",
        "--gateway-mac=",
        "--node-name=",
        "--gce-endpoint=",
        "--gce-token-file=",
        "--gce-project=",
        "--gce-secondary-range-name=",
    ];
    let (status, story) = said(&[&flags[..], &["--cluster-cidr=10.8.0.0/16"], &empty].concat());
    assert_eq!(status, Some(0), "{story}");
    assert_refused(&[&flags[..], &["--cluster-cidr="]].concat(), "--cluster-cidr: node-ipam needs it");
}

#[test]
fn a_replay_takes_flags_in_place_of_those_that_were_recorded() {
    let flags = ["--controllers=node-ipam", "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/8"];
    let (status, report) = said(&[&["replay", "testdata/node-ipam.jsonl", "--"], &flags[..]].concat());
    assert!(status == Some(1) && report.contains("the writes differ"), "{report}");
}

#[test]
fn the_flags_of_a_replay_or_a_drive_have_a_help_of_their_own() {
    for subcommand in ["replay", "drive"] {
        let (status, help) = said(&[subcommand, "testdata/node-ipam.jsonl", "--", "--help"]);
        assert!(status == Some(0) && help.contains("--cluster-cidr") && !help.contains("--kubeconfig"), "{help}");
    }
}

#[test]
fn the_roles_of_a_second_deployment_can_have_another_name() {
    let (_, roles) = said(&["rbac", "testdata/nodelink.jsonl", "--service-account=staging/us", "--name=second"]);
    assert!(roles.contains("name: second") && !roles.contains("name: controller-manager"), "{roles}");
}

#[test]
fn a_cloud_flag_beside_the_range_allocator_gets_one_warning_in_a_drive_too() {
    let flags = [
        "drive",
        "testdata/kubectl/nodes.json",
        "--",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.8.0.0/16",
        "--controllers=node-ipam",
    ];
    for (more, warnings) in [("--gce-project=p", 1), ("--gce-endpoint=http://127.0.0.1:1/", 1), ("--gce-project=", 0)] {
        assert_eq!(
            said(&[&flags[..], &[more]].concat()).1.matches("the --gce flags do nothing").count(),
            warnings,
            "{more}"
        );
    }
}

#[test]
fn a_page_may_not_replace_a_recording_but_may_be_made_from_a_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let [file, page] = ["run.jsonl", "run.html"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    std::fs::copy("testdata/nodelink.jsonl", &file).unwrap();
    assert_refused(&["replay", &file, "--html", &file], "would replace a recording");
    assert_refused(&["replay", "testdata/node-ipam.jsonl", "--html", &file], "would replace a recording");
    assert_refused(&["demo", "--html", &file], "would replace a recording");

    assert_refused(&["replay", "-"], "give /dev/stdin");
    let piped = r#"cat "$1" | "$0" replay /dev/stdin --html "$2""#;
    let mut shell = std::process::Command::new("sh");
    let output = shell.args(["-c", piped, env!("CARGO_BIN_EXE_controller-manager"), &file, &page]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
