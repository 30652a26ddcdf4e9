use berth_runtime::{Clock, Manager};

use super::*;
use crate::access::tests::{Health, Reviews, get};

const ROOT: &str = "/apis/visibility.kueue.x-k8s.io/v1beta2";
/// No manager runs here, so this is what a caller with the right gets.
const LET_THROUGH: u16 = 503;

fn server() -> (Reviews, Visibility) {
    let reviews = Reviews::default();
    let client = Client::new(reviews.clone());
    let manager = Manager::new(Default::default(), client.clone(), Clock::System, String::new());
    (reviews, Visibility::new(&client, ClientCertificates::default(), manager.handle()))
}

#[tokio::test]
async fn a_user_is_let_through_only_to_the_queues_of_their_namespace() {
    let (_, server) = server();
    for (path, token, expected) in [
        ("namespaces/ada/localqueues/main/pendingworkloads", "ada-token", LET_THROUGH),
        ("namespaces/ada/localqueues/main/pendingworkloads?limit=many", "ada-token", 400),
        ("namespaces/ada/localqueues/main/pendingworkloads", "", 401),
        ("namespaces/ada/localqueues/main/pendingworkloads", "made-up", 401),
        ("namespaces/bob/localqueues/main/pendingworkloads", "ada-token", 403),
        ("namespaces/ada/../bob/localqueues/main/pendingworkloads", "ada-token", 403),
        ("clusterqueues/main/pendingworkloads", "ada-token", 403),
    ] {
        let response = server.respond(get(&format!("{ROOT}/{path}"), token)).await;
        let status: Value = serde_json::from_slice(response.body()).unwrap();
        assert_eq!((response.status().as_u16(), &status["code"]), (expected, &json!(expected)), "{path}");
    }
}

#[tokio::test]
async fn identity_headers_without_a_certificate_count_for_nothing() {
    let request =
        Request::get(ROOT).header("X-Remote-User", "root").header("X-Remote-Group", "system:masters");
    assert_eq!(server().1.respond(request.body(Bytes::new()).unwrap()).await.status(), 401);
}

#[tokio::test]
async fn only_the_probes_answer_while_the_review_api_is_down() {
    let (reviews, server) = server();
    reviews.set(Health::Down);
    let own = format!("{ROOT}/namespaces/ada/localqueues/main/pendingworkloads");
    assert_eq!(server.respond(get(&own, "ada-token")).await.status(), 401);
    assert_eq!(server.respond(get("/readyz", "")).await.status(), 200);
}

#[test]
fn a_page_has_defaults_and_bounds() {
    let page = |query| route::page(QueueName::Cluster("team".into()), query).map(|it| (it.offset, it.limit));
    for (query, offset, limit) in [
        ("", 0, 1000),
        ("limit=0&offset=-4&timeout=3s", 0, 1000),
        ("offset=7&limit=-1", 7, 0),
        ("limit=9223372036854775807", 0, 100_000),
    ] {
        assert_eq!(page(query), Ok((offset, limit)), "{query}");
    }
    assert_eq!(page("offset=1.5"), Err("offset: \"1.5\" is not a 64-bit integer".to_owned()));
}

#[test]
fn every_path_that_is_described_is_served() {
    let content = |path: &str| match Route::of(path) {
        Route::Document(document) => document.content(),
        other => panic!("{path} is {other:?}"),
    };
    let index = content("/openapi/v3");
    let links =
        index["paths"].as_object().unwrap().values().map(|it| it["serverRelativeURL"].as_str().unwrap());
    let documents: Vec<_> = links.chain(["/openapi/v2"]).map(content).collect();
    let paths: Vec<_> = documents.iter().flat_map(|it| it["paths"].as_object().unwrap().keys()).collect();
    assert_eq!(paths.len(), 8);
    assert!(paths.iter().all(|path| matches!(Route::of(path), Route::Pending { .. })), "{paths:?}");
    for version in content("/apis")["groups"][0]["versions"].as_array().unwrap() {
        let name = &version["groupVersion"];
        assert_eq!(&content(&format!("/apis/{}", name.as_str().unwrap()))["groupVersion"], name);
    }
    for path in ["/apis/visibility.kueue.x-k8s.io/v1", &format!("{ROOT}/clusterqueues//pendingworkloads")] {
        assert_eq!(Route::of(path), Route::Unknown);
    }
}
