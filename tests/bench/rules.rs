//! How a decision's cost grows with the policy.

use std::{hint::black_box, time::Instant};

use http::Method;
use postern::{
    address::Authority,
    document,
    policy::{Context, Policy, Scope, Target},
};

use crate::percentile;

const DECISIONS: usize = 200_000;

/// With `N` for each rule's number: the rule, and a path that it allows.
const SHAPES: [(&str, &str); 3] = [
    ("/repos/team-N/site/**", "/repos/team-N/site/pulls/7/files"),
    ("/v1/*/items/N", "/v1/shop/items/N"),
    ("/packages/lib-N-*.whl", "/packages/lib-N-1.2.3.whl"),
];

/// In nanoseconds. The requests go round all the rules, in an order that no cache foresees.
fn decision_cost((rule, path): (&str, &str), rules: usize) -> f64 {
    let numbered = |text: &str, number: usize| text.replace('N', &number.to_string());
    let allow: String = (0..rules).map(|number| format!("    - GET {}\n", numbered(rule, number))).collect();
    let yaml = format!("version: 1\nservices:\n  api:\n    host: api.test\n    allow:\n{allow}");
    let (spec, findings) = document::from_yaml(yaml.as_bytes()).unwrap();
    let policy = Policy::compile(spec, &Context::default(), findings).unwrap();
    let (scope, to) = (Scope::new(policy, [].into()).unwrap(), Authority::parse("api.test", 443).unwrap());
    let paths: Vec<String> = (0..DECISIONS).map(|turn| numbered(path, turn * 7919 % rules)).collect();

    let round = |_| {
        let began = Instant::now();
        for path in &paths {
            assert!(
                black_box(scope.decide(true, &to, &Method::GET, Target::parse(path, None).unwrap())).is_ok()
            );
        }
        began.elapsed().as_secs_f64() * 1e9 / DECISIONS as f64
    };
    percentile(&Vec::from_iter((0..5).map(round)), 0.5)
}

pub fn run() {
    println!("| Rules like | Among 100 (ns) | Among 10,000 (ns) | Ratio |\n|---|--:|--:|--:|");
    for shape in SHAPES {
        let [few, many] = [100, 10_000].map(|rules| decision_cost(shape, rules));
        println!("| `{}` | {few:.0} | {many:.0} | {:.2}× |", shape.0, many / few);
    }
}
