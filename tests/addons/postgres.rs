//! The recipe for a FastAPI service, on a real PostgreSQL.

use crate::harness::*;

/// Makes the Environment `python`, whose builds find the recipe's packages while the server lasts.
pub fn with_fastapi(ns: &Namespace) -> FileServer {
    let index = FileServer::public(|_| index_of(downloads("recipe-wheels")));
    let host = index.address.to_string();
    let url = format!("http://{host}/simple");
    let settings = builder(
        PYTHON_IMAGE,
        &[("PIP_INDEX_URL", &url), ("PIP_TRUSTED_HOST", &host)],
    );
    ns.install(&[environment("python", settings)]);
    index
}

#[test]
fn a_fastapi_service_works_as_its_recipe_says() {
    let ns = Namespace::new("postgres");
    let server = Postgres::start();
    let _index = with_fastapi(&ns);
    let database = format!("DATABASE_URL={}", server.uri());
    let user = Workspace::of_editor(&ns);
    assert_eq!(user.follow_page("recipes/fastapi-postgresql", &database), 2);
}
