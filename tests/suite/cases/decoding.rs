//! The path from an image file to a network's input: alpha, bit depth, cropping and digests.

use std::io::Cursor;

use image::{DynamicImage, ImageBuffer, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use netc::data::{DataError, ImageOptions, Images, Listing, Pass, Picture, Split};
use netc::network::Shape;
use tiff::encoder::{TiffEncoder, colortype};

use crate::data::{collect_batches, open_split, read_pixels};
use crate::fixtures::{generate_noise, write_idx};
use crate::image_directories::{create_photo_sandbox, encode_image, write_classes};
use crate::sandbox::Sandbox;

fn save_image(sandbox: &Sandbox, name: &str, image: impl Into<DynamicImage>) {
    sandbox.write_file(name, "");
    image.into().save(sandbox.get_path(name)).unwrap();
}

/// Two 16-bit grey pixels: black and `max_value`.
fn create_ramp(max_value: u16) -> ImageBuffer<Luma<u16>, Vec<u16>> {
    ImageBuffer::from_raw(2, 1, vec![0, max_value]).unwrap()
}

/// The RGB bytes of the first image at `path`.
fn decode_first_image(
    sandbox: &Sandbox,
    path: &str,
    bit_depth: Option<u8>,
) -> Result<Vec<u8>, DataError> {
    let options = ImageOptions {
        bit_depth,
        ..ImageOptions::default()
    };
    Ok(Listing::find_images(&[sandbox.get_path(path)])?
        .open_picture(0, options)?
        .to_vec())
}

fn read_input(sandbox: &Sandbox, path: &str, side: usize, options: ImageOptions) -> Vec<u8> {
    let listing = Listing::find_images(&[sandbox.get_path(path)]).unwrap();
    read_pixels(
        &Images::from_listing(listing, Shape::new(1, side, side))
            .unwrap()
            .with_options(options),
    )
}

/// An uncompressed little-endian TIFF of one row. Each of `tags` has a list of 16-bit values.
fn encode_tiff(width: u16, tags: &[(u16, &[u16])], row: &[u8]) -> Vec<u8> {
    let required = [
        (256, [width]),
        (257, [1]),
        (273, [8]),
        (279, [row.len() as u16]),
    ];
    let mut tags = Vec::from_iter(tags.iter().copied());
    tags.extend(required.iter().map(|(tag, values)| (*tag, &values[..])));
    tags.sort();
    let (mut body, mut directory) = (row.to_vec(), (tags.len() as u16).to_le_bytes().to_vec());
    for (tag, values) in tags {
        let mut field = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        if field.len() > 4 {
            let offset = 8 + body.len() as u32;
            body.append(&mut field);
            field.extend(offset.to_le_bytes());
        }
        field.resize(4, 0);
        let count = (values.len() as u32).to_le_bytes();
        directory.extend([&tag.to_le_bytes()[..], &[3, 0], &count, &field].concat());
    }
    let directory_offset = (8 + body.len() as u32).to_le_bytes();
    [&b"II*\0"[..], &directory_offset, &body, &directory, &[0; 4]].concat()
}

#[test]
fn composites_black_and_white_silhouettes_on_grey() {
    let sandbox = Sandbox::new();
    let colors = [[0, 0, 0, 255], [255; 4], [0; 4], [255, 255, 255, 51]];
    let image = RgbaImage::from_fn(2, 2, |x, y| Rgba(colors[(2 * y + x) as usize]));
    save_image(&sandbox, "8.png", image.clone());
    save_image(&sandbox, "16.png", DynamicImage::from(image).into_rgba16());
    let black = ImageOptions {
        background: [0; 3],
        ..ImageOptions::default()
    };
    for path in ["8.png", "16.png"] {
        assert_eq!(
            read_input(&sandbox, path, 2, ImageOptions::default()),
            [0, 255, 128, 153]
        );
        assert_eq!(read_input(&sandbox, path, 2, black), [0, 255, 0, 51]);
        assert_eq!(
            read_input(&sandbox, path, 2, ImageOptions::from_format_1(1.0)),
            [0, 255, 0, 255]
        );
    }
}

#[test]
fn distinguishes_silhouettes_in_record_and_predict() {
    let sandbox = create_photo_sandbox();
    for (index, is_horizontal) in [true, false].into_iter().enumerate() {
        let silhouette = RgbaImage::from_fn(12, 12, |x, y| {
            let is_inside = (4..8).contains(&if is_horizontal { y } else { x });
            Rgba([0, 0, 0, 255 * u8::from(is_inside)])
        });
        save_image(&sandbox, &format!("silhouettes/{index}.png"), silhouette);
    }
    sandbox.assert_success("train small.net --data photos --epochs 1 -o run");
    for (background, is_distinct) in [("", true), ("--background 0", false)] {
        let [first, second] = [0, 1].map(|index| {
            let (image, output) = (
                format!("silhouettes/{index}.png"),
                format!("{index}{is_distinct}"),
            );
            sandbox.assert_success(&format!(
                "record run --images {image} --layer logits {background} -o {output}"
            ));
            let prediction = sandbox.run_json(&format!("predict run {image} {background}"));
            (
                sandbox.read_file(&format!("{output}/logits.npy")),
                prediction["top"].clone(),
            )
        });
        assert_eq!([first.0 != second.0, first.1 != second.1], [is_distinct; 2]);
    }
}

#[test]
fn composites_alpha_identically_in_pack_and_directory() {
    let sandbox = create_photo_sandbox();
    save_image(&sandbox, "photos/val/blue/0.png", RgbaImage::new(5, 3));
    sandbox.assert_success("data pack photos -o photos.pack");
    for data in ["photos", "photos.pack"] {
        let images = open_split(&sandbox.get_path(data), Split::Test, Shape::new(3, 4, 4)).unwrap();
        assert_eq!(read_pixels(&images)[..48], [128; 48]);
    }
    sandbox.assert_failure(
        "data show photos.pack --background 0",
        "Give --background and --bit-depth",
    );
}

#[test]
fn fits_the_whole_image_unless_cropping_is_requested() {
    let sandbox = Sandbox::new();
    save_image(
        &sandbox,
        "wide.png",
        RgbImage::from_fn(9, 3, |x, _| Rgb([if x < 3 { 255 } else { 0 }; 3])),
    );
    let fitted = read_input(&sandbox, "wide.png", 3, ImageOptions::default());
    assert_eq!([&fitted[..3], &fitted[6..]], [[128; 3]; 2]);
    assert!(fitted[3] > 200 && fitted[5] == 0, "{fitted:?}");
    let cropping = ImageOptions {
        crop: true,
        ..ImageOptions::default()
    };
    assert_eq!(read_input(&sandbox, "wide.png", 3, cropping), [0; 9]);
}

#[test]
fn rejects_low_range_samples_without_bit_depth() {
    let sandbox = Sandbox::new();
    for path in ["12_bit.tif", "12_bit.png"] {
        save_image(&sandbox, path, create_ramp(4095));
    }
    sandbox.write_file("12_bit.pgm", b"P5 2 1 65535 \0\0\x0f\xff");
    for path in ["12_bit.tif", "12_bit.png", "12_bit.pgm"] {
        let error = decode_first_image(&sandbox, path, None).unwrap_err();
        assert!(error.to_string().contains("from 0 to 4095"), "{error}");
        assert!(matches!(
            error,
            DataError::BitDepth {
                suggested_bit_depth: 12,
                ..
            }
        ));
        assert_eq!(
            decode_first_image(&sandbox, path, Some(12)).unwrap()[2..4],
            [0, 255]
        );
        assert_eq!(decode_first_image(&sandbox, path, Some(16)).unwrap()[3], 16);
        let message = decode_first_image(&sandbox, path, Some(10))
            .unwrap_err()
            .to_string();
        assert!(message.contains("white is 1023"), "{message}");
    }
    sandbox.write_file("declared.pgm", b"P5 2 1 4095 \0\0\x01\0");
    for bit_depth in [None, Some(12)] {
        assert_eq!(
            decode_first_image(&sandbox, "declared.pgm", bit_depth).unwrap()[3],
            16
        );
    }
    sandbox.assert_success("train small.net --epochs 1 --limit 8 -o run");
    sandbox.assert_failure(
        "predict run 12_bit.tif",
        "--bit-depth 12, or --bit-depth 16",
    );
    sandbox.assert_success("predict run 12_bit.tif --bit-depth 12");
}

#[test]
fn accepts_a_dark_image_in_a_16_bit_set() {
    let sandbox = Sandbox::new();
    save_image(&sandbox, "set/0.png", create_ramp(257));
    save_image(&sandbox, "set/1.png", create_ramp(60000));
    assert_eq!(decode_first_image(&sandbox, "set", None).unwrap()[3], 1);
    let subset = Listing::find_images(&[sandbox.get_path("set")])
        .unwrap()
        .select_files(&[0]);
    assert!(subset.open_picture(0, ImageOptions::default()).is_ok());
}

#[test]
fn checks_the_range_of_floating_point_samples() {
    let sandbox = Sandbox::new();
    let decode_floats = |values: [f32; 2], bit_depth| {
        let mut bytes = Cursor::new(Vec::new());
        let mut encoder = TiffEncoder::new_big(&mut bytes).unwrap();
        encoder
            .write_image::<colortype::Gray32Float>(2, 1, &values)
            .unwrap();
        sandbox.write_file("float.tif", bytes.into_inner());
        decode_first_image(&sandbox, "float.tif", bit_depth).map_err(|error| error.to_string())
    };
    assert_eq!(decode_floats([0.2, 1.0], None).unwrap()[2..4], [51, 255]);
    assert_eq!(
        decode_floats([3.0, 200.0], Some(8)).unwrap()[2..4],
        [3, 200]
    );
    for (values, expected) in [
        ([3.0, 200.0], "floating-point values range from 3 to 200"),
        ([-1.0, 1.0], "black is 0"),
        ([0.0, f32::NAN], "NaN"),
    ] {
        let message = decode_floats(values, None).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn decodes_palette_grey_alpha_and_ycbcr_tiffs() {
    const BITS: u16 = 258;
    const COLOR_MODEL: u16 = 262;
    const CHANNELS: u16 = 277;
    const PALETTE: u16 = 320;
    const EXTRA_SAMPLES: u16 = 338;
    const SUBSAMPLING: u16 = 530;
    let sandbox = Sandbox::new();
    let decode_row = |tags: &[(u16, &[u16])], row: &[u8]| {
        sandbox.write_file("image.tif", encode_tiff(2, tags, row));
        decode_first_image(&sandbox, "image.tif", None)
    };
    let palette = Vec::from_iter((0..48).map(|value| value << 8));
    let tags = [(BITS, &[4][..]), (COLOR_MODEL, &[3]), (PALETTE, &palette)];
    assert_eq!(decode_row(&tags, &[0x1f]).unwrap(), [1, 17, 33, 15, 31, 47]);
    let tags = [
        (BITS, &[8, 8][..]),
        (COLOR_MODEL, &[1]),
        (CHANNELS, &[2]),
        (EXTRA_SAMPLES, &[2]),
    ];
    assert_eq!(
        decode_row(&tags, &[9, 255, 9, 0]).unwrap(),
        [9, 9, 9, 128, 128, 128]
    );
    // Premultiplied by an alpha of 0.2, and straight.
    for (alpha_type, expected) in [(1, 153), (2, 113)] {
        for (color_model, pixel) in [(1, &[51; 2][..]), (2, &[51; 4])] {
            let tags = [
                (BITS, &[8; 4][..pixel.len()]),
                (COLOR_MODEL, &[color_model]),
                (CHANNELS, &[pixel.len() as u16]),
                (EXTRA_SAMPLES, &[alpha_type]),
            ];
            assert_eq!(decode_row(&tags, &pixel.repeat(2)).unwrap(), [expected; 6]);
        }
    }
    let tags = [
        (BITS, &[8; 3][..]),
        (COLOR_MODEL, &[6]),
        (CHANNELS, &[3]),
        (SUBSAMPLING, &[1, 1]),
    ];
    assert_eq!(
        decode_row(&tags, &[76, 85, 255, 9, 128, 128]).unwrap(),
        [254, 0, 0, 9, 9, 9]
    );
    let tags = [(BITS, &[8; 3][..]), (COLOR_MODEL, &[8]), (CHANNELS, &[3])];
    let message = decode_row(&tags, &[0; 6]).unwrap_err().to_string();
    assert!(message.contains("8-bit CIELab pixels"), "{message}");
}

#[test]
fn centres_nearly_constant_channel_without_scaling() {
    let sandbox = Sandbox::new();
    let mut image = RgbImage::from_fn(8, 8, |x, _| Rgb([30 * x as u8, 0, 0]));
    image[(4, 4)][2] = 1;
    save_image(&sandbox, "red.png", image);
    save_image(
        &sandbox,
        "faint.png",
        RgbImage::from_fn(8, 8, |x, _| Rgb([x as u8 % 2; 3])),
    );
    let [red, faint] = ["red.png", "faint.png"].map(|path| {
        let listing = Listing::find_images(&[sandbox.get_path(path)]).unwrap();
        let images = Images::from_listing(listing, Shape::new(3, 8, 8)).unwrap();
        images.normalisation().unwrap().deviation
    });
    assert_eq!(red[1..], [1.0; 2]);
    assert_eq!(faint, [16.0 / 255.0; 3]);
}

#[test]
fn computes_digest_from_content_only() {
    let sandbox = Sandbox::new();
    write_idx(&sandbox.get_path("idx"), "train", 2, 0);
    let planes = open_split(&sandbox.get_path("idx"), Split::Train, Shape::new(1, 3, 3)).unwrap();
    let grey = DynamicImage::from(image::GrayImage::from_raw(8, 6, generate_noise(0, 48)).unwrap());
    save_image(&sandbox, "images/0.png", grey.clone());
    save_image(&sandbox, "images/1.bmp", grey.to_rgb8());
    save_image(&sandbox, "images/2.tif", grey.to_rgba8());
    let jpeg = encode_image(&grey.to_rgb8(), ImageFormat::Jpeg);
    sandbox.write_file("images/3.jpg", &jpeg);
    sandbox.write_file(
        "images/4.jpg",
        [&jpeg[..2], b"\xff\xfe\0\x06note", &jpeg[2..]].concat(),
    );
    let listing = Listing::find_images(&[sandbox.get_path("images")]).unwrap();
    let digests = Images::from_listing(listing, Shape::new(3, 5, 5))
        .unwrap()
        .compute_digests()
        .unwrap();
    let expected = planes.compute_digests().unwrap();
    assert_eq!(digests[..3], [expected[0]; 3]);
    assert_eq!(digests[3], digests[4]);
    assert!(expected[0] != expected[1] && expected[0] != digests[3]);
}

#[test]
fn ignores_sample_width_and_transparent_colors_in_digest() {
    let sandbox = Sandbox::new();
    let create_image = |visible, hidden| {
        let samples = vec![visible, visible, visible, 255, hidden, hidden, hidden, 0];
        DynamicImage::from(RgbaImage::from_raw(2, 1, samples).unwrap())
    };
    save_image(&sandbox, "images/0.png", create_image(7, 0));
    save_image(
        &sandbox,
        "images/1.png",
        create_image(7, 99).into_luma_alpha8(),
    );
    save_image(&sandbox, "images/2.png", create_image(7, 50).into_rgba16());
    save_image(&sandbox, "images/3.png", create_image(8, 0));
    save_image(&sandbox, "images/4.png", create_image(7, 0).into_rgb8());
    save_image(&sandbox, "images/5.png", create_ramp(9 * 257));
    save_image(
        &sandbox,
        "images/6.png",
        DynamicImage::from(create_ramp(9 * 257)).into_luma8(),
    );
    save_image(&sandbox, "images/7.png", create_ramp(9 * 257 + 1));
    let listing = Listing::find_images(&[sandbox.get_path("images")]).unwrap();
    let images = Images::from_listing(listing, Shape::new(3, 1, 2)).unwrap();
    let digests = images.compute_digests().unwrap();
    let find_first_index = |digest| digests.iter().position(|other| other == digest).unwrap();
    assert_eq!(
        Vec::from_iter(digests.iter().map(find_first_index)),
        [0, 0, 0, 3, 4, 5, 5, 7]
    );
}

#[test]
fn records_same_digests_as_pack() {
    let sandbox = Sandbox::new();
    write_classes(&sandbox, "data", 4, 0);
    let image = Picture::open(&sandbox.get_path("data/red/0.png")).unwrap();
    sandbox.write_file("data/red/0.png", encode_image(&image, ImageFormat::Jpeg));
    sandbox.assert_success("data pack data --size 4 -o data.pack");
    for split in [Split::Train, Split::Test] {
        let [files, pack] = ["data", "data.pack"]
            .map(|data| open_split(&sandbox.get_path(data), split, Shape::new(3, 4, 4)).unwrap());
        assert!(files.get_recorded_digests().iter().all(Option::is_none));
        collect_batches(&Pass::plain(&files, 5), 0);
        let expected = files.get_recorded_digests();
        assert!(expected.iter().all(Option::is_some));
        let remainder = pack.filter_indices(|index| index > 0).unwrap();
        assert_eq!(remainder.get_recorded_digests(), expected[1..]);
    }
}

#[test]
fn suggests_bit_depth_for_each_image_in_data_check() {
    let sandbox = create_photo_sandbox();
    save_image(&sandbox, "photos/val/red/0.png", create_ramp(1023));
    sandbox.assert_failure("data check photos", "--bit-depth 10");
}
