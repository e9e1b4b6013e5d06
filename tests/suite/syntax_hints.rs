//! Common syntax errors. Each must produce exactly one diagnostic, located at its cause.

use netc::source;

use crate::diagnostics::assert_diagnostic_snapshot;

const BASE: &str = "input image { shape: [3, 16, 16] }
layer A { channels: 4 }
layer B[2] { channels: 4 }
image -> A, B
readout A
";

/// Appends each case to [`BASE`]. `«` and `»` mark the expected span of the error.
fn assert_hint_snapshot(name: &str, cases: &[&str]) {
    let grammar = include_str!("../../grammar/net.pest");
    let rules = grammar.lines().filter_map(|line| line.split_once(" = "));
    let rules: Vec<&str> = rules.map(|(rule, _)| rule.trim()).collect();
    let (mut output, mut failures) = (String::new(), Vec::new());
    for case in cases {
        let marked = format!("{BASE}\n{case}\n");
        let cause = marked.find('«').unwrap()..marked.find('»').unwrap() - '«'.len_utf8();
        let errors = source::parse("model.net", &marked.replace(['«', '»'], "")).expect_err(case);
        let rendered = errors.render(false);
        let marks_cause = matches!(errors.to_sorted()[..], [error] if error.help.is_some()
            && error.labels.first().is_some_and(|(span, _)| cause == (span.start as usize..span.end as usize)));
        // The other rules are plain words, such as `layer`.
        let leaks_rule_name = rules
            .iter()
            .any(|rule| rendered.contains(rule) && (rule.contains('_') || *rule == "EOI"));
        if !marks_cause || leaks_rule_name {
            failures.push(format!("{case}\n{rendered}"));
        }
        output += &rendered;
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_diagnostic_snapshot(name, &format!("{BASE}\n(and one error at a time)"), &output);
}

#[test]
fn diagnoses_python_syntax() {
    assert_hint_snapshot(
        "python_syntax",
        &[
            "A -> B { kernel «=» 3 }",
            "«width» = 16",
            "«def» column(size):\n    layer L4 { channels: size }",
            "for i in «range(2)» { A -> B[i] }",
            "for i in 0..2«:»\n    A -> B[i]",
            "«if» wide { A -> B }",
            "let n = 2 «**» 3",
            "let n = 7 «//» 2",
            "let n = 7 «%» 2",
            "let n = «1_000»",
            "A -> B[0«:»2]",
            "A -> B[«-1»]",
            "import «ventral»",
            "«from» ventral import *",
            "«\"\"\"»The first area.\"\"\"",
            "A -> B { «\"kernel\"»: 3 }",
            "A -> «'»B'",
            "layer C«(»channels: 4)",
            "defaults layer { bias: «True» }",
            "defaults layer { after: «None» }",
            "A -> B { sigma: 1«.» }",
        ],
    );
}

#[test]
fn diagnoses_pytorch_names() {
    assert_hint_snapshot(
        "pytorch_names",
        &[
            "A -> B { «kernel_size»: 3 }",
            "A -> B { kernel: (3«,» 3) }",
            "A -> B { kernel: «[3, 3]» }",
            "A -> B { kernel: «3x3» }",
            "A -> B { padding: «same» }",
            "A -> B { «sparsity»: 0.9 }",
            "A -> B { «channels»: 8 }",
            "defaults layer { «kernel»: 3 }",
            "defaults layer { «out_channels»: 8 }",
            "defaults layer { «filters»: 8 }",
            "defaults layer { «activation»: relu }",
            "defaults layer { combine: «concat» }",
            "defaults layer { after: [«ReLU()»] }",
            "defaults layer { after: [«BatchNorm2d»] }",
            "defaults layer { after: [«nn.ReLU»] }",
            "defaults layer { after: [«conv(8)»] }",
            "defaults layer { after: [maxpool(3, stride«=»2)] }",
            "train quick { «batch_size»: 64 }",
            "train quick { «lr»: 0.1 }",
            "train quick { optimizer: sgd(«learning_rate»: 0.1) }",
        ],
    );
}

#[test]
fn diagnoses_yaml_syntax() {
    assert_hint_snapshot(
        "yaml_syntax",
        &[
            "area V1«:»\n  layer L4:\n    channels: 4",
            "layer C«:»\n  channels: 4\n  after: [relu]",
            "A -> B\n  «kernel»: 3",
            "«-» layer C { channels: 4 }",
            "param width«:» 16",
            "defaults layer { bias: «yes» }",
            "defaults layer { after: batchnorm, «relu» }",
            "train quick {\n  augment«:»\n    - flip\n}",
        ],
    );
}

#[test]
fn diagnoses_syntax_of_other_languages() {
    assert_hint_snapshot(
        "other_language_syntax",
        &[
            "«//» The first area",
            "A -> B «//» a skip connection",
            "«/*» The first area,\n   and its layers */",
            "«%» The first area",
            "A -> B { kernel: 3«;» stride: 1 }",
            "B «<-» A",
            "A «<->» B",
            "A «=>» B",
            "A «-->» B",
            "A -> B [kernel«:» 3]",
            "let n = 2«^»3",
            "let width «<-» 16",
        ],
    );
}

#[test]
fn diagnoses_typos() {
    assert_hint_snapshot(
        "typos",
        &[
            "A «→» B",
            "A «–»> B",
            "A «to» B",
            "A -> B[0] «->» B[1]",
            "area «“»V1” { }",
            "area «7a» { }",
            "layer L2«/»3 { channels: 4 }",
            "layer L2«-»3 { channels: 4 }",
            "layer simple «cells» { channels: 4 }",
            "«Layer» C { channels: 4 }",
            "A -> B { kernel: 3«×»3 }",
            "A -> B { sigma: 0«,»5 }",
            "A -> B { sigma: 50«%» }",
            "A -> B { kernel: 3 «stride»: 1 }",
            "A -> B { kernel «3» }",
            "A -> B «{» kernel: 3",
            "defaults layer { after: [batchnorm, «relu» }",
            "train «{» epochs: 3 }",
            "area V2 {\n  stream thin «{»\n    layer L4 { channels: 4 }\n  stream pale {\n  }\n}",
        ],
    );
}

#[test]
fn suggests_spellings_but_no_other_meanings() {
    let choices =
        "relu sigma adam maxpool batchnorm flip kernel layer dropout 25 V4 V3 MSTl TE L23 h1";
    let records = Vec::from_iter(choices.split(' ').map(|c| format!("row(name: \"{c}\")")));
    let get_help = |word: &str| {
        let call = format!("pick([{}], name: \"{word}\")", records.join(", "));
        let errors = source::parse("model.net", &format!("{BASE}let x = {call}")).unwrap_err();
        errors.to_sorted()[0].help.clone().unwrap()
    };
    let other_meanings = "gelu elu prelu relu6 sign sigmoid adamax nadam minpool layernorm vflip \
                          dropout2d V5 V3A MSTd TEO L2 h7";
    for word in other_meanings.split_whitespace() {
        let help = get_help(word);
        assert!(help.starts_with("write `relu`, `sigma`"), "{word}: {help}");
    }
    for (word, expected) in [
        ("ReLU", "relu"),
        ("rleu", "relu"),
        ("kernal", "kernel"),
        ("layr", "layer"),
        ("batch_norm", "batchnorm"),
        ("v4", "V4"),
        ("L2/3", "L23"),
    ] {
        assert_eq!(get_help(word), format!("did you mean `{expected}`?"));
    }
}
