//! Reads which of the crate's files use which.

use std::{collections::BTreeSet, fs, path::Path};

use syn::{
    Attribute, Item, UseTree,
    visit::{self, Visit},
};

/// One file.
pub struct Module {
    pub path: Vec<String>,
    pub file: syn::File,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: Vec<String>,
    pub to: Vec<String>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let condition = attribute.parse_args::<syn::Ident>();
        attribute.path().is_ident("cfg") && condition.is_ok_and(|it| it == "test")
    })
}

pub fn read_crate(root: &Path) -> Vec<Module> {
    let mut modules = Vec::new();
    read(root, root.parent().unwrap(), Vec::new(), &mut modules);
    modules
}

fn read(file: &Path, folder: &Path, path: Vec<String>, modules: &mut Vec<Module>) {
    let file = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();
    for item in &file.items {
        if let Item::Mod(child) = item
            && child.content.is_none()
            && !is_for_tests(&child.attrs)
        {
            let name = child.ident.to_string();
            let folder = folder.join(&name);
            let mut file = folder.with_extension("rs");
            if !file.exists() {
                file = folder.join("mod.rs");
            }
            read(&file, &folder, [path.clone(), vec![name]].concat(), modules);
        }
    }
    modules.push(Module { path, file });
}

pub fn imports(modules: &[Module]) -> BTreeSet<Import> {
    let known: BTreeSet<_> = modules.iter().map(|module| &module.path[..]).collect();
    let mut imports = BTreeSet::new();
    for module in modules {
        let mut paths = Paths::default();
        paths.visit_file(&module.file);
        for path in paths.0 {
            let mut to = absolute(&module.path, &path);
            while !to.is_empty() && !known.contains(&to[..]) {
                to.pop();
            }
            if !to.is_empty() && to != module.path {
                let from = module.path.clone();
                imports.insert(Import { from, to });
            }
        }
    }
    imports
}

/// A path into another crate comes out as an item of the module itself.
fn absolute(module: &[String], path: &[String]) -> Vec<String> {
    let mut absolute = module.to_vec();
    for segment in path {
        match segment.as_str() {
            "crate" => absolute.clear(),
            "super" => {
                absolute.pop();
            }
            "self" => {}
            _ => absolute.push(segment.clone()),
        }
    }
    absolute
}

/// Every path of more than one segment, as it is written.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, mut path: Vec<String>, tree: &UseTree) {
        match tree {
            UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.add_tree(path, &it.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_tree(path.clone(), tree);
                }
                return;
            }
            UseTree::Name(it) => path.push(it.ident.to_string()),
            UseTree::Rename(it) => path.push(it.ident.to_string()),
            UseTree::Glob(_) => {}
        }
        self.0.push(path);
    }
}

impl<'ast> Visit<'ast> for Paths {
    fn visit_item(&mut self, item: &'ast Item) {
        let attributes = match item {
            Item::Use(it) => &it.attrs[..],
            Item::Mod(it) => &it.attrs,
            Item::Fn(it) => &it.attrs,
            Item::Impl(it) => &it.attrs,
            _ => &[],
        };
        if !is_for_tests(attributes) {
            visit::visit_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    /// `pub(super)` uses nothing.
    fn visit_visibility(&mut self, _: &'ast syn::Visibility) {}

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if path.segments.len() > 1 {
            let segments = path.segments.iter().map(|it| it.ident.to_string());
            self.0.push(segments.collect());
        }
        visit::visit_path(self, path);
    }
}
