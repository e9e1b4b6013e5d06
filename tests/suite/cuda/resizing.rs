//! Random crops that the GPU resizes, against those of the host.

use image::{ImageFormat, RgbImage};
use netc::data::{Images, Key, Listing, Pass};
use netc::internals::backend::cuda::{self, Cuda, CudaExecutable, Precision};
use netc::internals::backend::{
    AxisFilter, Backend, Batch, BatchSource, EngineError, Executable, ImageWindow, SampleDescriptor,
};
use netc::internals::feed_windows;
use netc::internals::lower::{ExecutionMode, LoweringOptions, PlanOptions, lower_with_options};
use netc::network::{Augmentation, Shape};

use super::emulator::{Emulator, run_in_emulator};
use super::machine::{EmulatedMachine, TINY};
use crate::case::Case;
use crate::data::collect_batches;
use crate::fixtures::generate_noise;
use crate::image_directories::{encode_image, write_classes};
use crate::random_networks::TestRng;
use crate::sandbox::Sandbox;

const BATCH_SIZE: usize = 7;

fn create_executable(shape: Shape) -> CudaExecutable {
    let text = format!(
        "input eye {{ shape: [{}, {}, {}] }}
         layer a {{ channels: 2 }}
         eye -> a {{ kernel: 1 }}
         readout a {{ classes: 2, stages: [avgpool(global)] }}",
        shape.channels, shape.height, shape.width
    );
    let case = Case::new(0, &text, BATCH_SIZE);
    let options = PlanOptions {
        batch: BATCH_SIZE,
        mode: ExecutionMode::Inference,
        target: cuda::create_target(Precision::F32),
    };
    let extras = LoweringOptions {
        keeps_buffers: true,
        ..LoweringOptions::default()
    };
    let plan = lower_with_options(&case.network, &case.layout, &case.masks, options, extras);
    let cuda = Cuda::open_device(0, Precision::F32).unwrap();
    CudaExecutable::new(plan.unwrap(), cuda, &case.normalisation).unwrap()
}

/// Returns the normalised input of an evaluation.
fn compute_input(
    executable: &mut CudaExecutable,
    source: BatchSource,
) -> Result<Vec<f32>, EngineError> {
    executable.submit_step(source, None)?;
    executable.wait_for_metrics()?;
    executable.read_buffer(executable.get_plan().input)
}

/// Noise, from one pixel to several times the size of any input.
fn write_random_images(sandbox: &Sandbox, rng: &mut TestRng) -> Listing {
    let paths = Vec::from_iter((0..3 * BATCH_SIZE as u64 - 2).map(|index| {
        let max_side = rng.choose_item(&[3, 20, 60, 150]);
        let [width, height] = [(); 2].map(|()| rng.draw_integer(1, max_side));
        let noise = generate_noise(index, 3 * width * height);
        let image = RgbImage::from_raw(width as u32, height as u32, noise).unwrap();
        let name = format!("{index}.bmp");
        sandbox.write_file(&name, encode_image(&image, ImageFormat::Bmp));
        sandbox.get_path(&name)
    }));
    Listing::find_images(&paths).unwrap()
}

fn compare_with_host(seeds: std::ops::Range<u64>) {
    use Augmentation::{Crop, Flip};
    let (mut upscaled_count, mut downscaled_count, mut host_count) = (0, 0, 0);
    for seed in seeds {
        let (sandbox, mut rng) = (Sandbox::new(), TestRng::new(seed, "resizing"));
        let [height, width] = [(); 2].map(|()| rng.draw_integer(1, 33));
        let shape = Shape::new([3, 1][seed as usize % 2], height, width);
        let images = Images::from_listing(write_random_images(&sandbox, &mut rng), shape).unwrap();
        let mut augmentations = vec![Crop(2), Flip, Crop(1)];
        augmentations.truncate(rng.draw_integer(0, 3));
        augmentations.insert(
            rng.draw_integer(0, augmentations.len()),
            Augmentation::RESIZED_CROP,
        );
        let pass = Pass::create_shuffled(&images, BATCH_SIZE, &augmentations, Key::new(seed));
        let mut host_batches = collect_batches(&pass, 0).into_iter();
        let mut executable = create_executable(shape);
        feed_windows(&pass, |source| {
            let BatchSource::Windows(windows, _) = source else {
                panic!("expected windows, got {source:?}");
            };
            for window in windows {
                let size = window.filters.each_ref().map(|filter| filter.source_length);
                upscaled_count += usize::from(size[0] < width);
                downscaled_count += usize::from(size[0] > width + 2);
                host_count += usize::from(size == [width, height]);
            }
            let actual = compute_input(&mut executable, source).unwrap();
            let (pixels, labels) = (&host_batches.next().unwrap(), &vec![0; windows.len()]);
            let host_source = BatchSource::Pixels(Batch { pixels, labels });
            let expected = compute_input(&mut executable, host_source).unwrap();
            assert!(
                actual == expected,
                "seed {seed}: {shape}, {augmentations:?}"
            );
        })
        .unwrap();
        assert_eq!(host_batches.next(), None);
    }
    let counts = [upscaled_count, downscaled_count, host_count];
    println!("upscaled, downscaled and resized on the host: {counts:?}");
    assert!(!counts.contains(&0), "{counts:?}");
}

#[test]
#[ignore = "needs g++ and make"]
fn matches_host_resize_exactly() {
    run_in_emulator(Emulator::build_default_libraries, || {
        compare_with_host(0..60)
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn resizes_within_bounds_under_sanitizer() {
    run_in_emulator(Emulator::build_sanitized_libraries, || {
        compare_with_host(60..66)
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn rejects_invalid_window() {
    run_in_emulator(Emulator::build_default_libraries, || {
        let create_window = |side: u32| {
            let (filter, _) = AxisFilter::from_interval([0.0, side.into()], side, 4);
            ImageWindow {
                filters: [filter.clone(), filter],
                pixels: vec![7; (3 * side * side) as usize],
            }
        };
        let is_accepted = |channel_count, window, image| {
            let shape = Shape::new(channel_count, 4, 4);
            let samples = [SampleDescriptor::from_image(image, 0, shape)];
            let source = BatchSource::Windows(&[window], &samples);
            match compute_input(&mut create_executable(shape), source) {
                Err(EngineError::Mismatch(_)) => false,
                result => result.map(|_| true).unwrap(),
            }
        };
        assert!(is_accepted(3, create_window(8), 0));
        assert!(!is_accepted(2, create_window(8), 0));
        assert!(!is_accepted(3, create_window(8), 1));
        assert!(!is_accepted(3, create_window(40), 0));
        let corruptions: [fn(&mut ImageWindow); 6] = [
            |window| window.pixels.truncate(191),
            |window| window.filters[0].table[0] = 5,
            |window| window.filters[1].table[15] = u32::MAX,
            |window| window.filters[1].table.truncate(15),
            |window| window.filters[0].tap_count = usize::MAX,
            |window| window.filters[0].source_length = usize::MAX,
        ];
        for (index, corrupt_window) in corruptions.into_iter().enumerate() {
            let mut window = create_window(8);
            corrupt_window(&mut window);
            assert!(!is_accepted(3, window, 0), "corruption {index}");
        }
    });
}

#[test]
#[ignore = "needs g++ and make"]
fn trains_and_resumes_on_directory_and_pack() {
    let machine = EmulatedMachine::new();
    let sandbox = &machine.sandbox;
    let recipe = "schedule: constant, augment: [resized_crop, ";
    sandbox.write_file("tiny.net", TINY.replace("augment: [", recipe));
    write_classes(sandbox, "photos/train", 25, 0);
    write_classes(sandbox, "photos/val", 2, 1);
    sandbox.assert_success("data pack photos --size 12 -o photos.pack");
    for (data, run) in [("photos", "files"), ("photos.pack", "pack")] {
        let train = |suffix: &str| {
            let command =
                format!("train tiny.net --data {data} --precision f32 --out {run}_{suffix}");
            machine.count_driver_calls("", &command)
        };
        train("resumed --epochs 1");
        train("resumed --epochs 2 --resume");
        // The verification is cached by now, so only the resize of each step is outside a graph.
        assert_eq!(train("gpu --epochs 2")["kernel_launches"], 2 * 3);
        let [resumed, gpu, cpu] = ["resumed", "gpu", "cpu"].map(|name| format!("{run}_{name}"));
        let read_weights = |run| sandbox.read_file(&format!("{run}/weights.safetensors"));
        assert!(read_weights(&resumed) == read_weights(&gpu), "{data}");
        sandbox.assert_success(&format!(
            "train tiny.net --data {data} --device cpu --out {cpu}"
        ));
        machine.assert_similar_losses(&gpu, &cpu, 1e-4);
    }
}
