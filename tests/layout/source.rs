//! The library's source as a graph: what each file defines, and in which files the things that it uses are defined.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// A path such as `informer::store`, from the crate's root.
type ModulePath = Vec<String>;

/// Every file of the library, without its tests.
pub struct Source(BTreeMap<ModulePath, Module>);

#[derive(Default)]
struct Module {
    file: String,
    types: Vec<String>,
    /// Each name that a `use` brings in, its path as written, and whether it is exported again.
    imports: Vec<(String, Vec<String>, bool)>,
    /// Every path in the code, as written. A lone word is a path too.
    paths: BTreeSet<Vec<String>>,
}

impl Source {
    pub fn read() -> Self {
        let mut source = Self(BTreeMap::new());
        source.add(&[], "lib.rs");
        source
    }

    fn add(&mut self, path: &[String], file: &str) {
        let text = std::fs::read_to_string(Path::new("src").join(file)).unwrap();
        let mut module = Module { file: file.to_owned(), ..Module::default() };
        for item in syn::parse_file(&text).unwrap().items {
            let tokens = item.to_token_stream();
            if ["# [cfg (test)]", "# [cfg (all (doctest"].iter().any(|only| tokens.to_string().starts_with(only)) {
                continue;
            }
            match &item {
                Item::Mod(child) if child.content.is_none() => {
                    let child = [path, &[child.ident.to_string()]].concat();
                    let alone = format!("{}.rs", child.join("/"));
                    let is_alone = Path::new("src").join(&alone).exists();
                    self.add(&child, &if is_alone { alone } else { format!("{}/mod.rs", child.join("/")) });
                    continue;
                }
                Item::Use(import) => {
                    module.add_imports(&import.tree, &[], !matches!(import.vis, Visibility::Inherited));
                    continue;
                }
                Item::Struct(it) => module.types.push(it.ident.to_string()),
                Item::Enum(it) => module.types.push(it.ident.to_string()),
                Item::Trait(it) => module.types.push(it.ident.to_string()),
                Item::Type(it) => module.types.push(it.ident.to_string()),
                _ => {}
            }
            module.add_paths(tokens);
        }
        self.0.insert(path.to_vec(), module);
    }

    /// Each file, with each file that defines something that it uses. Passing a name on is no use of it.
    pub fn uses(&self) -> BTreeSet<(&str, &str)> {
        let mut edges = BTreeSet::new();
        for (at, module) in &self.0 {
            let private_imports = module.imports.iter().filter(|(_, _, is_exported)| !is_exported);
            for path in private_imports.map(|(_, path, _)| path).chain(&module.paths) {
                if let Some(target) = self.resolve(at, path).filter(|target| target != at) {
                    edges.insert((&*module.file, &*self.0[&target].file));
                }
            }
        }
        edges
    }

    /// Each type's name, with the files that define one of that name.
    pub fn types(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for module in self.0.values() {
            module.types.iter().for_each(|name| files.entry(&**name).or_default().push(&*module.file));
        }
        files
    }

    /// The module that defines what `path` names when it is written in the module `at`, through any re-exports.
    /// `None` if that is a module itself, or is in another crate.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<ModulePath> {
        let (first, rest) = path.split_first()?;
        let child = [at, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" | "kubeloop" => self.resolve(&[], rest),
            "self" => self.resolve(at, rest),
            "super" => self.resolve(&at[..at.len() - 1], rest),
            _ if !rest.is_empty() && self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.0[at].imports.iter().find(|(name, written, _)| name == first && written[0] != *first) {
                Some((_, written, _)) => self.resolve(at, &[written, rest].concat()),
                None => Some(at.to_vec()).filter(|_| !self.0.contains_key(&child)),
            },
        }
    }
}

impl Module {
    fn add_imports(&mut self, tree: &UseTree, before: &[String], is_exported: bool) {
        let with = |last: &syn::Ident| [before, &[last.to_string()]].concat();
        match tree {
            UseTree::Path(step) => self.add_imports(&step.tree, &with(&step.ident), is_exported),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_imports(tree, before, is_exported)),
            UseTree::Name(it) if it.ident == "self" => {
                self.imports.push((before[before.len() - 1].clone(), before.to_vec(), is_exported));
            }
            UseTree::Name(it) => self.imports.push((it.ident.to_string(), with(&it.ident), is_exported)),
            UseTree::Rename(it) => self.imports.push((it.rename.to_string(), with(&it.ident), is_exported)),
            UseTree::Glob(_) => panic!("{}: a `*` hides what it imports", self.file),
        }
    }

    /// Goes by tokens, so that it also sees into macros.
    fn add_paths(&mut self, tokens: TokenStream) {
        let (mut path, mut colons, mut is_member) = (Vec::new(), 0, false);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.paths.insert(std::mem::take(&mut path));
            }
            match &token {
                TokenTree::Ident(word) if !is_member => path.push(word.to_string()),
                TokenTree::Group(group) => self.add_paths(group.stream()),
                _ => {}
            }
            is_member = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '.');
        }
        self.paths.insert(path);
    }
}
