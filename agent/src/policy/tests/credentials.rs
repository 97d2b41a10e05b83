//! The places and the sources of a secret, and which credentials may share a service.

use super::*;
use crate::policy::spec::CredentialSpec;

#[test]
fn a_place_is_checked() {
    assert_mistakes(
        "credentials: {k: {hosts: [a.test], secret: {env: K}, ROW}}",
        &[
            ("inject: {header: x}, template: 'a ${secret} b'", ""),
            (
                "inject: {header: x}, template: a",
                "template: `${secret}` is missing",
            ),
            (
                "inject: {header: x}, template: '${secret}${secret}'",
                "once",
            ),
            (
                "inject: {header: x}, template: '${repo}${secret}'",
                "no parameter",
            ),
            (
                r#"inject: {header: x}, template: "a\r\nb: ${secret}""#,
                "control character",
            ),
            (
                "inject: {header: x}, template: '${secret}', scheme: a",
                "both `scheme` and",
            ),
            (
                "inject: {header: host}, template: '${secret}'",
                "cannot carry",
            ),
            (
                "inject: {header: cookie}, template: 'a=b; ${secret}'",
                "name the cookie",
            ),
            ("inject: bearer, template: '${secret}'", "take a template"),
            ("inject: {path: '/v1/k-${secret}.json'}", ""),
            ("inject: {path: '/${secret}/more'}", "goes on after"),
            ("inject: {path: 'bot${secret}'}", "plain start"),
            ("inject: {path: '/*/${secret}'}", "plain start"),
            ("inject: {path: '/../${secret}'}", "plain start"),
            (
                "inject: {path: '/${secret}'}, placeholder: a/b",
                "cannot stand in a path",
            ),
            (
                "inject: {path: '/${secret}'}, placeholder: '..'",
                "cannot stand in a path",
            ),
            ("inject: {body: /a~1b/c}", ""),
            ("inject: {body: /a//c}", "not a field's name"),
            (
                "inject: {firstMessage: /1/2/3/4/5/6/7/8/9}",
                "not a field's name",
            ),
            ("inject: bearer, placeholder: ''", "one line"),
            (
                "inject: bearer, placeholderEnv: [A, $B]",
                "not a variable's name",
            ),
            ("inject: bearer, except: ['/${repo}']", "cannot choose"),
            ("inject: clientCertificate, cleartext: true", "needs TLS"),
            ("inject: clientCertificate, inTools: true", "a tool cannot"),
            ("inject: {postgres: {user: a}}", "one role and one database"),
        ],
    );
}

#[test]
fn a_token_in_the_place_of_its_name_is_a_mistake() {
    let policy = "credentials: {k: {hosts: [a.test], inject: bearer, secret: ROW}}";
    let pasted = "looks like the secret itself";
    #[rustfmt::skip]
    assert_mistakes(policy, &[
        ("{env: ghp_MadeUp0MadeUp0MadeUp0}", pasted),
        ("{caller: npm_MadeUp0MadeUp0MadeUp0}", pasted),
        ("{file: sk-ant-api03-MadeUp0MadeUp0MadeUp0-AA}", pasted),
        ("{file: /beside/the/policy/glpat-MadeUp0MadeUp0MadeUp0}", pasted),
        ("{googleSecretManager: {name: projects/p/secrets/s, login: {env: AIzaMadeUp0MadeUp0MadeUp0}}}", pasted),
        ("{env: npm_config_token}", ""),
    ]);
}

#[test]
fn a_source_is_checked() {
    assert_mistakes(
        "credentials: {k: {hosts: [a.test], inject: bearer, secret: ROW}}",
        &[
            ("{command: [gh, auth, token], timeout: 1m, refresh: 1h}", ""),
            ("{command: gh auth token}", "no shell splits it"),
            ("{command: []}", "is empty"),
            ("{command: [gh], timeot: 1m}", "unknown key `timeot`"),
            ("{command: [gh], timeout: 1h}", "out of range"),
            ("{command: [gh], env: A}", "unknown key `env`"),
            ("{command: [gh]}, inTools: true", "a tool cannot"),
            (
                "{awsSecretsManager: {name: a, login: {env: A}}}",
                "region: this is missing",
            ),
            (
                "{awsSecretsManager: {name: 'arn:aws:secretsmanager:eu-west-1:1:secret:a', login: {env: A}}}",
                "",
            ),
            (
                "{awsSecretsManager: {name: a, region: evil.test/, login: {env: A}}}",
                "right form",
            ),
            (
                "{awsSecretsManager: {name: '${a}', region: a, login: {env: A}}}",
                "right form",
            ),
            (
                "{googleSecretManager: {name: projects/p/secrets/s}}",
                "nothing to log in with",
            ),
            (
                "{googleSecretManager: {name: projects/p/secrets/s/../t, login: {env: A}}}",
                "right form",
            ),
            (
                "{azureKeyVault: {name: a, login: {env: A}}}",
                "the URL is missing",
            ),
            (
                "{azureKeyVault: {name: a, url: 'https://v.test', login: {env: A}, mint: {aws: {role: 'arn:aws:iam::123456789012:role/a', region: a}}}}",
                "cannot log in to this cloud",
            ),
            (
                "{azureKeyVault: {name: a, url: 'https://v.test', login: {env: A}, upstream: {allowAddresses: [169.254.169.254]}}}",
                "never asks a metadata service",
            ),
            (
                "{env: A}, mint: {entra: {tenant: t, clientId: c, scopes: [s]}, upstream: {allowAddresses: ['fd00:ec2::254']}}",
                "never asks a metadata service",
            ),
            (
                "{env: A}, mint: {entra: {tenant: .., clientId: c, scopes: [s]}}",
                "right form",
            ),
            (
                "{env: A}, mint: {entra: {tenant: t, clientId: c}}",
                "scope is missing",
            ),
            ("{env: A}, mint: {google: {provider: pool}}", "right form"),
            (
                "{env: A}, mint: {aws: {role: 'arn:aws:iam::123456789012:role/a', region: a}}",
                "can only sign",
            ),
        ],
    );
    assert_mistakes(
        "credentials: {k: {hosts: [a.test], inject: {sigv4: {service: s3, region: a}}, secret: {env: A}, \
         mint: {aws: {role: 'arn:aws:iam::123456789012:role/a', ROW}}}}",
        &[
            (r#"sessionPolicy: '{"Statement": []}'"#, ""),
            ("sessionPolicy: ReadOnlyAccess", "not an IAM policy"),
            ("duration: 1m", "out of range"),
        ],
    );
}

#[test]
fn each_cloud_has_its_own_endpoints_by_default() {
    let urls = |secret: &str| {
        let yaml =
            format!("credentials: {{k: {{hosts: [a.test], inject: bearer, secret: {secret}}}}}");
        let policy = bind(&yaml, &[]).unwrap().compiled;
        let Some(RemoteSource::Manager(manager)) = &policy.credentials[0].source.remote else {
            panic!("{secret}")
        };
        let mint = manager.mint.as_ref().unwrap();
        format!("{} {}", manager.endpoint.url, mint.endpoint.url)
    };
    for (secret, expected) in [
        (
            "{awsSecretsManager: {name: a, region: eu-west-1, login: {env: A}, mint: {aws: {role: 'arn:aws:iam::123456789012:role/a'}}}}",
            "https://secretsmanager.eu-west-1.amazonaws.com/ https://sts.eu-west-1.amazonaws.com/",
        ),
        (
            "{googleSecretManager: {name: projects/p/locations/eu/secrets/s, login: {env: A}, mint: {google: {provider: projects/1/locations/global/workloadIdentityPools/a/providers/b}}}}",
            "https://secretmanager.eu.rep.googleapis.com https://sts.googleapis.com/v1/token",
        ),
        (
            "{azureKeyVault: {name: a, url: 'https://v.test', login: {env: A}, mint: {entra: {tenant: t, clientId: c, scopes: [s]}}}}",
            "https://v.test https://login.microsoftonline.com/t/oauth2/v2.0/token",
        ),
    ] {
        assert_eq!(urls(secret), expected);
    }
}

#[test]
fn credentials_share_a_service_only_if_neither_has_a_say_over_the_other() {
    assert_mistakes(
        "credentials:
  bearer: {hosts: [a.test, 'a.test:5432'], secret: {env: K}, inject: bearer}
  basic: {hosts: [a.test], secret: {env: K}, inject: {basic: me}}
  header: {hosts: [a.test], secret: {env: K}, inject: {header: x-key}}
  alias: {hosts: [a.test], secret: {env: K}, inject: {header: x_key}}
  routed: {hosts: [a.test], secret: {env: K}, inject: {query: k}, upstream: {addresses: [8.8.8.8]}}
  away: {hosts: [b.test], secret: {env: K}, inject: {query: k}}
  bounded: {hosts: [a.test], secret: {env: K}, inject: bearer, paths: [/public/**]}
  segment: {hosts: [a.test], secret: {env: K}, inject: {path: '/${secret}'}, placeholder: public}
  query: {hosts: [a.test], secret: {env: K}, inject: {query: scope}}
  id: {hosts: ['a.test:5432'], secret: {env: K}, inject: clientCertificate, paths: [/a]}
  top: {hosts: [a.test], secret: {env: K}, inject: {body: k}}
  deep: {hosts: [a.test], secret: {env: K}, inject: {body: /a/b}}
  db: {hosts: [a.test, 'a.test:443'], secret: {env: K}, inject: {postgres: {user: a, database: b}}}
services: {a: {host: a.test, ROW}}",
        &[
            ("credential: [bearer, header, top]", ""),
            ("credential: [bearer, segment, query]", ""),
            ("credential: [bounded, segment]", "would change the URL"),
            ("credential: [query, bounded]", "would change the URL"),
            (
                "credential: top, model: {api: openai}",
                "after its rules have judged it",
            ),
            (
                "credential: segment, model: {api: gemini}",
                "after its rules have judged it",
            ),
            (
                "stripFields: [max_tokens], model: {api: openai}",
                "after its rules have judged it",
            ),
            ("stripFields: [a, b, c, d, e, f, g, h, i]", "more than 8"),
            ("credential: [db, id], postgres: true", "has no path"),
            ("credential: [bearer, bearer]", "no room for both"),
            ("credential: [bearer, basic]", "no room for both"),
            ("credential: [header, alias]", "no room for both"),
            ("credential: [top, deep]", "no room for both"),
            ("credential: [routed, bearer]", "in different ways"),
            ("credential: [bearer, away]", "`away` may not go to"),
            ("credential: [bearer, nothing]", "no credential is named"),
            ("credential: ghp_MadeUp0MadeUp0MadeUp0", "named `********`"),
            (
                "credential: [bearer, header, top, away, alias]",
                "4 credentials at most",
            ),
            ("credential: db, postgres: true", ""),
            ("credential: db", "is for a database"),
            (
                "credential: bearer, postgres: true",
                "needs a credential to log in with",
            ),
            ("postgres: true", "needs a credential to log in with"),
            (
                "credential: [db, bearer], postgres: true",
                "no room for both",
            ),
            (
                "credential: db, postgres: true, allow: [GET /]",
                "does not read SQL",
            ),
        ],
    );
    assert_mistakes(
        "credentials:
  a: {hosts: [a.test], secret: {env: K}, inject: bearer, placeholderEnv: T}
  b: {hosts: [a.test], secret: {env: K}, inject: bearer, placeholderEnv: T, ROW}",
        &[("", ""), ("placeholder: other", "a different placeholder")],
    );
}

#[test]
fn shared_credentials_that_come_to_disagree_are_all_withdrawn() {
    let shared = |more: &str| {
        let yaml = format!("{{hosts: [a.test], secret: {{env: K}}, {more}}}");
        document::from_yaml::<CredentialSpec>(yaml.as_bytes())
            .unwrap()
            .0
    };
    let mut context = CompileContext::default().for_policy_in_use();
    context.shared.insert("a".into(), shared("inject: bearer"));
    context.shared.insert(
        "b".into(),
        shared("inject: {query: k}, upstream: {addresses: [8.8.8.8]}"),
    );
    let policy = bind_in(
        &context,
        "services: {a: {host: a.test, credential: [b, a]}}",
    )
    .unwrap();
    let credentials = &policy.compiled.services[0].credentials;
    assert!(credentials.len() == 2 && credentials.iter().all(|it| it.is_withdrawn()));
}

#[test]
fn neither_a_secret_in_the_path_nor_a_database_gets_round_a_ceilings_approvals() {
    let ceiling = "requireApproval: [{hosts: [a.test], rules: [DELETE /deployments/**]}]";
    let (ceiling, mut diagnostics) = document::from_yaml(ceiling.as_bytes()).unwrap();
    let ceiling = Ceiling::read(
        "the node".into(),
        &ceiling,
        "cluster.local",
        &mut diagnostics,
    );
    let mut context = CompileContext::default();
    context.ceilings.0.push(ceiling.into());
    for (inject, service, words) in [
        ("{path: '/${secret}'}", "", "a secret in the path hides"),
        (
            "{postgres: {user: a, database: b}}",
            "postgres: true",
            "a tunnel hides",
        ),
    ] {
        let yaml = format!(
            "credentials: {{k: {{hosts: [a.test], secret: {{caller: K}}, inject: {inject}}}}}
services: {{a: {{host: a.test, credential: k, {service}}}}}"
        );
        let error = bind_in(&context, &yaml).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
