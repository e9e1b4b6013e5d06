//! Builds a network of parallel streams in code, trains it briefly, and prints it as a `.net` file.
//!
//!     cargo run --release --example build

use std::ops::ControlFlow;

use netc::network::{Builder, Connection, Layer, Pooling, ReadoutStage, Stage};
use netc::train::{self, Device, DeviceChoice, Event, Job};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut builder = Builder::new("retina", [3, 32, 32]);
    let v2 = builder.add(Layer::new("L4", 32).in_area("V2"));
    for (index, kernel) in [3, 5, 7].into_iter().enumerate() {
        let stream = builder.add(Layer::new(format!("stream[{index}]"), 4).in_area("V1"));
        builder.connect(
            Connection::new(builder.input(), stream)
                .with_kernel(kernel)
                .with_stride(2),
        );
        builder.connect(
            Connection::new(stream, v2)
                .with_kernel(3)
                .with_stride(2)
                .with_sigma(0.5),
        );
    }
    let pool = ReadoutStage::Plain(Stage::Pool(Pooling::Average, None));
    let network = builder.readout([v2], 10, [pool])?;

    let mut job = Job::new(network, Device::open(DeviceChoice::Auto)?);
    (job.overrides.epochs, job.overrides.lr) = (Some(2), Some(0.03));
    let model = train::train(&job, None, &mut |event| {
        if let Event::Epoch(metrics) = event {
            eprintln!("epoch {}: top-1 {:.3}", metrics.epoch, metrics.val_top1);
        }
        ControlFlow::Continue(())
    })?;
    print!("{}", model.network);
    Ok(())
}
