//! The origin's answer to a request that opens a pull request or a merge request.

use std::collections::BTreeMap;

use serde_json::{Value, value::RawValue};
use url::Url;

use crate::audit::Opened;

const MUTATION: &str = "createPullRequest";

/// The members of a JSON object, each of them still unparsed.
type Members<'a> = BTreeMap<String, &'a RawValue>;

/// Whether the record of a GraphQL request lists the mutation that opens a pull request.
pub fn is_in_mutation(about: &Value) -> bool {
    let fields = about["graphql"]["mutation"].as_array();
    fields.is_some_and(|fields| fields.iter().any(|field| field == MUTATION))
}

/// For a response with status 201, whose member `url_key` is the address of the web page.
pub fn from_rest(body: &[u8], url_key: &str, host: &str) -> Opened {
    let members: Members = serde_json::from_slice(body).unwrap_or_default();
    Opened {
        url: members.get(url_key).and_then(|url| page_url(url, host)),
    }
}

/// `None` if the mutation failed.
pub fn from_graphql(body: &[u8], host: &str) -> Option<Opened> {
    let response: Members = serde_json::from_slice(body).ok()?;
    let data = members_of(response.get("data")?)?;
    // The client may have given the mutation an alias.
    let url = data.values().find_map(|payload| {
        let pull_request = members_of(members_of(payload)?.get("pullRequest")?)?;
        page_url(pull_request.get("url")?, host)
    });
    if url.is_none() && response.contains_key("errors") {
        return None;
    }
    Some(Opened { url })
}

fn members_of(object: &RawValue) -> Option<Members<'_>> {
    serde_json::from_str(object.get()).ok()
}

/// With an alias, a run can have its own text returned as `url`, and a person will click on it. So
/// it must be a numbered page on the API's own site.
fn page_url(text: &RawValue, api_host: &str) -> Option<String> {
    let text: String = serde_json::from_str(text.get()).ok()?;
    let url = Url::parse(&text).ok()?;
    let host = url.host_str()?;
    let is_own_site = host == api_host || api_host.strip_prefix("api.") == Some(host);
    let (folder, number) = url.path().rsplit_once('/')?;
    let is_numbered_page = number.parse::<u64>().is_ok()
        && ["/pull", "/pulls", "/merge_requests"]
            .iter()
            .any(|name| folder.ends_with(name));
    let is_plain = matches!(url.scheme(), "https" | "http")
        && url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none();
    (is_own_site && is_numbered_page && is_plain).then(|| url.into())
}
