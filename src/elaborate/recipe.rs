//! The properties of a `train` block.

use super::fields::{Field, Fields};
use super::settings::{read_padding, read_sequence};
use super::value::EvalResult;
use crate::limits::{MAX_BATCH, MAX_EPOCHS};
use crate::network::{Augmentation, Optimizer, Recipe, Rule, Schedule};

pub fn read_recipe(name: &str, fields: &mut Fields) -> Recipe {
    let default = Recipe::default();
    Recipe {
        name: name.into(),
        data: fields.read_value("data", default.data, Field::to_text),
        epochs: fields.read_value("epochs", default.epochs, read_epochs),
        batch: fields.read_value("batch", default.batch, |f| f.to_count(1..=MAX_BATCH)),
        optimizer: fields.read_value("optimizer", default.optimizer, read_optimizer),
        schedule: fields.read_value("schedule", default.schedule, read_schedule),
        augment: fields.read_field("augment", |f| read_sequence(f, read_augmentation)),
    }
}

fn read_epochs(field: Field) -> EvalResult<usize> {
    field.to_count(1..=MAX_EPOCHS)
}

/// The defaults are PyTorch's.
fn read_optimizer(field: Field) -> EvalResult<Optimizer> {
    let read_rate = |field: Field| field.to_real(0.0..1.0);
    field.read_call("optimizer", &["sgd", "adam", "adamw"], |name, fields| {
        let lr = fields.read_argument("lr", |f| f.to_real(0.0..));
        let (mut rule, default_decay) = match name {
            "sgd" => {
                let momentum = fields.read_value("momentum", 0.0, read_rate);
                (Rule::Sgd { momentum }, 0.0)
            }
            "adam" => (Rule::ADAM, 0.0),
            _ => (Rule::ADAMW, 1e-2),
        };
        if let Rule::Adam {
            beta1,
            beta2,
            epsilon,
            ..
        } = &mut rule
        {
            (*beta1, *beta2) = fields.read_value("betas", (*beta1, *beta2), |field| {
                let [first, second] = field.to_tuple("[0.9, 0.999]")?;
                Ok((read_rate(first)?, read_rate(second)?))
            });
            *epsilon = fields.read_value("eps", *epsilon, Field::to_positive);
        }
        Some(Optimizer {
            rule,
            lr: lr.unwrap_or(1e-3),
            weight_decay: fields.read_value("weight_decay", default_decay, |f| f.to_real(0.0..)),
        })
    })
}

fn read_schedule(field: Field) -> EvalResult<Schedule> {
    let names = ["constant", "step", "cosine", "onecycle"];
    field.read_call("schedule", &names, |name, fields| match name {
        "constant" => Some(Schedule::Constant),
        "cosine" => Some(Schedule::Cosine),
        "onecycle" => Some(Schedule::OneCycle),
        _ => {
            let every = fields.read_required("every", "step(every: 30, factor: 0.1)", read_epochs);
            let factor = (fields.read_argument("factor", Field::to_positive)).unwrap_or(0.1);
            every.map(|every| Schedule::Step { every, factor })
        }
    })
}

fn read_augmentation(field: Field) -> EvalResult<Augmentation> {
    let names = ["crop", "flip", "resized_crop"];
    field.read_call("augmentation", &names, |name, fields| match name {
        "crop" => {
            (fields.read_required("padding", "crop(4)", read_padding)).map(Augmentation::Crop)
        }
        "flip" => Some(Augmentation::Flip),
        _ => {
            let mut crop = Augmentation::RESIZED_CROP;
            if let Augmentation::ResizedCrop {
                area,
                stretch,
                centre,
            } = &mut crop
            {
                *area = (fields.read_argument("area", Field::to_fraction)).unwrap_or(*area);
                *stretch = fields.read_value("stretch", *stretch, |f| f.to_real(1.0..));
                *centre = fields.read_value("centre", *centre, Field::to_fraction);
            }
            Some(crop)
        }
    })
}
