//! The order of stimuli, and the matching of labels to them.

use netc::internals::names::{find_order_conflict, sort_stimuli};

use super::{Fixture, IN_ORDER, SHUFFLED};

#[test]
fn sorts_names_by_their_numeric_values() {
    for expected in [
        "1.png 02.png 10.png a/2.png a/10.png a-b/1.png",
        "c_1e-05.png c_0.01.png c_0.1.png c_0.15.png c_0.9.png c_2.png c_10.5.png",
        "tilt_-10.png tilt_-2.5.png tilt_0.png tilt_5.png tilt_10.png",
        "face-1.png face-2.png face-10.png",
        "view1.1.png view1.2.png view1.10.png view2.1.png",
        "2024.2.1.png 2024.11.1.png",
        "100000000000000000001_b.png 100000000000000000002_a.png",
        "\u{e4}1.png a\u{308}2.png \u{e4}3.png",
    ] {
        let mut names = Vec::from_iter(expected.rsplit(' '));
        sort_stimuli(&mut names);
        assert_eq!(names.join(" "), expected);
    }
}

#[test]
fn matches_labels_with_dots_decimals_or_another_unicode_form() {
    let fixture = Fixture::new();
    fixture.write_images(|number| format!("dotted/obj.{number}.png"));
    fixture.write_shuffled_csv("dotted.csv", |number| format!("obj.{number}"));
    fixture.assert_matched("--images dotted --compare dotted.csv");

    fixture.write_images(|number| format!("decomposed/gera\u{308}t_{number}.png"));
    fixture.write_shuffled_csv("composed.csv", |number| format!("ger\u{e4}t_{number}"));
    fixture.assert_matched("--images decomposed --compare composed.csv");

    fixture.write_images(|number| format!("decimal/0.{number:02}.png"));
    fixture.write_shuffled_csv("decimal.csv", |number| (number as f64 / 100.0).to_string());
    fixture.assert_matched("--images decimal --compare decimal.csv");

    fixture.write_images(|number| format!("nested/{}/{}.png", number / 4, number % 4));
    fixture.write_shuffled_csv("nested.csv", |number| {
        format!("D:\\lab\\{}\\{}", number / 4, number % 4)
    });
    fixture.assert_matched("--images nested --compare nested.csv");
}

#[test]
fn rejects_labels_that_match_no_image() {
    let fixture = Fixture::new();
    fixture.write_shuffled_csv("faces.csv", |number| format!("face_{number}"));
    let arguments = "--images numbered --compare faces.csv";
    fixture.assert_plan_rejected(arguments, "its labels match no image: `face_8`");
    let labels = SHUFFLED.map(|index| format!("face,{}.png\r\n", index + 1));
    fixture
        .sandbox
        .write_file("rows.txt", format!("category,file\r\n{}", labels.concat()));
    fixture.assert_matched(&format!("{arguments} --labels rows.txt"));
}

#[test]
fn sorts_files_that_the_shell_listed_in_text_order() {
    let fixture = Fixture::new();
    let mut paths = IN_ORDER.map(|index| format!("numbered/{}.png", index + 1));
    paths.sort();
    fixture.assert_matched(&format!("--images {} --compare plain.npy", paths.join(" ")));
}

#[test]
fn orders_decimal_names_numerically_in_rsa_and_record() {
    let fixture = Fixture::new();
    let format_name = |number: usize| format!("contrast_{}.png", number as f64 / 20.0);
    fixture.write_images(|number| format!("contrasts/{}", format_name(number)));
    fixture.assert_matched("--images contrasts --compare plain.npy");
    fixture
        .sandbox
        .assert_success("record run --images contrasts --layer logits -o recorded");
    let expected = IN_ORDER.map(|index| format_name(index + 1) + "\n").concat();
    assert_eq!(fixture.sandbox.read_text("recorded/images.txt"), expected);
}

#[test]
fn rejects_unlabelled_matrix_with_ambiguous_order() {
    let fixture = Fixture::new();
    fixture.write_images(|number| format!("tilts/tilt_{}.png", 5 * number as i32 - 30));
    fixture.assert_plan_rejected("--images tilts --compare plain.npy", "ambiguous");
    fixture.assert_plan_rejected("--images tilts --compare plain.npy", "--labels");
    fixture.write_shuffled_csv("tilts.csv", |number| {
        format!("tilt_{}", 5 * number as i32 - 30)
    });
    fixture.assert_matched("--images tilts --compare tilts.csv");

    let format_path = |number| {
        format!(
            "{}/{number}.png",
            if number < 7 { "faces" } else { "bodies" }
        )
    };
    fixture.write_images(format_path);
    let arguments = "--images faces bodies --compare plain.npy";
    fixture.assert_plan_rejected(arguments, "faces is given before bodies");
    fixture.sandbox.write_file(
        "rows.txt",
        IN_ORDER.map(|index| format_path(index + 1)).join("\n"),
    );
    fixture.assert_matched(&format!("{arguments} --labels rows.txt"));
}

#[test]
fn reports_names_that_have_a_second_plausible_order() {
    for (names, is_ambiguous) in [
        ("ant.png|Bee.png", true),
        ("image.png|image (2).png", true),
        ("c0p15.png|c0p9.png", true),
        ("c0,15.png|c0,9.png", true),
        ("c_.15.png|c_.9.png", true),
        ("tilt-20.png|tilt-10.png|tilt10.png", true),
        ("Ant.png|bee.png", false),
        ("face.png|face-2.png|face-10.png", true),
        ("face-2.png|face-10.png|house-1.png", false),
        ("s1p1.png|s1p2.png|s1p10.png", false),
        ("obj.2.png|obj.10.png", false),
    ] {
        let mut names = Vec::from_iter(names.split('|').map(String::from));
        sort_stimuli(&mut names);
        let conflict = find_order_conflict(&names, &[]);
        assert_eq!(conflict.is_some(), is_ambiguous, "{names:?}: {conflict:?}");
    }
}
