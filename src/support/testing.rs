//! Builders for unit tests.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// An object called `name` in namespace `ns`, with UID `NAME-uid`, at generation 1.
pub fn object<K: DeserializeOwned + kube::Resource<DynamicType = ()>>(
    name: &str,
    spec: Value,
) -> K {
    let object = json!({
        "apiVersion": K::api_version(&()),
        "kind": K::kind(&()),
        "metadata": {
            "name": name,
            "namespace": "ns",
            "uid": format!("{name}-uid"),
            "generation": 1,
            "resourceVersion": "1",
        },
        "spec": spec,
    });
    serde_json::from_value(object).unwrap()
}

fn folder_of(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

/// An archive in the layer format, from names and contents.
pub fn layer_of(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = Vec::new();
    super::layer::pack(folder_of(files).path(), &mut archive).unwrap();
    archive
}

pub fn zip_of(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in files {
        let options = zip::write::SimpleFileOptions::default();
        zip.start_file(*name, options).unwrap();
        std::io::Write::write_all(&mut zip, text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
