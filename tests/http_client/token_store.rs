//! The store of logins on disk.

use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use mcp::{Client, ErrorKind, FileTokenStore, OAuth, TokenStore};
use tempfile::TempDir;

use crate::issuer::{Issuer, connect};
use crate::{assert_fails, call};

/// Never regenerate it. Only the two URLs are filled in.
const VERSION_1: &str = include_str!("login-v1.json");

fn login_file(folder: &Path) -> PathBuf {
    let mut all = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    all.find(|path| path.extension().is_some_and(|extension| extension == "json")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_of_version_1_is_refreshed_once_by_ten_users_of_its_folder() {
    let (issuer, folder) = (Issuer::start().await, TempDir::new().unwrap());
    let (site, store) = (issuer.guarded().await, || FileTokenStore::new(folder.path()));
    store()
        .save(&site.url, &VERSION_1.replace("SERVER", &site.url).replace("ISSUER", &issuer.id))
        .unwrap();
    issuer.state().refresh_tokens.insert("from-the-fixture".into());
    let user = async |_| {
        call(&connect(&site, &OAuth::new().store(store()).stored_only()).await.unwrap(), "whoami")
            .await
    };
    assert_eq!(join_all((0..10).map(user)).await, ["1"; 10]);
    let [refresh] = &issuer.grants("refresh_token")[..] else { panic!("not one refresh") };
    assert_eq!(refresh.fields["client_secret"], "kept");
    // Now all ten learn of the end from the server.
    issuer.state().tokens.clear();
    assert_eq!(join_all((0..10).map(user)).await, ["2"; 10]);
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&login_file(folder.path()).metadata().unwrap())
            & 0o777,
        0o600
    );
}

#[tokio::test]
async fn a_login_that_cannot_be_read_is_an_error_and_stays_as_it_is() {
    let (issuer, folder) = (Issuer::start().await, TempDir::new().unwrap());
    let (site, oauth) =
        (issuer.guarded().await, issuer.person().store(FileTokenStore::new(folder.path())));
    connect(&site, &oauth).await.unwrap();
    let (path, builder) = (login_file(folder.path()), Client::builder().oauth(oauth.clone()));
    for (text, words) in [
        (&VERSION_1[..99], "damaged"),
        (r#"{"version": 1, "client": "s3cret"}"#, "damaged"),
        (r#"{"version": 2}"#, "newer"),
    ] {
        std::fs::write(&path, text).unwrap();
        for outcome in [
            connect(&site, &oauth).await.map(drop),
            builder.log_in(&site.url).await,
            builder.log_out(&site.url).await.map(drop),
        ] {
            let message = assert_fails(outcome, ErrorKind::Unauthorized, words);
            assert!(
                message.contains(path.to_str().unwrap()) && !message.contains("s3cret"),
                "{message}"
            );
        }
        assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    }
    assert_eq!(issuer.state().pages.len(), 1);
}
