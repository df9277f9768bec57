//! Images and samplers.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{CreateImage, CreateSampler, ImageFormats, ListImageFormats};

use super::session_objects::SessionObjects;
use super::zeroing::{zero, zero_image};
use crate::driver::{Context, ImageShape, Memory, Sampler};
use crate::worker::engine::Outcome;
use crate::worker::objects::NativeSchedule;

pub fn create_image(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    command: CreateImage,
) -> Outcome {
    let context: Arc<Context> = objects.registry.get(command.context)?;
    // NVIDIA's driver makes images of formats that it does not list, and fails on their first use.
    let is_unlisted = || {
        // That driver also refuses to list formats for flags of 0, although they mean `CL_MEM_READ_WRITE`.
        let flags = if command.flags == 0 { CL_MEM_READ_WRITE } else { command.flags };
        let listed = context.image_formats(flags, command.image_type);
        listed.is_ok_and(|formats| !formats.iter().any(|&format| Some(format) == command.format))
    };
    match make_image(objects, schedule, context.clone(), command) {
        Err(CL_OUT_OF_RESOURCES) if is_unlisted() => Err(CL_IMAGE_FORMAT_NOT_SUPPORTED),
        outcome => outcome,
    }
}

fn make_image(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    context: Arc<Context>,
    command: CreateImage,
) -> Outcome {
    let parent = command.parent.map(|id| objects.registry.get::<Arc<Memory>>(Some(id))).transpose()?;
    let shape = ImageShape::of(&command)?;
    let (image, info) = Memory::image(&context, command.flags, &shape, parent.as_deref())?;
    // Some drivers give no size. Charging after the creation is safe, since no driver has touched the memory yet.
    let levels = shape.levels().map(|sides| sides.into_iter().fold(image.element, usize::saturating_mul));
    let bytes = levels.fold(0, usize::saturating_add).max(image.size);
    let image =
        image.charged(objects.account.charge(&context, if parent.is_some() { 0 } else { bytes as u64 })?);
    if parent.is_none() {
        zero(objects, schedule, &context, || zero_image(&image, &shape))?;
    }
    objects.registry.insert(command.id, image).map(|()| Some(Value::Answers(info)))
}

pub fn list_image_formats(objects: &mut SessionObjects, command: ListImageFormats) -> Outcome {
    let context: Arc<Context> = objects.registry.get(command.context)?;
    Ok(Some(Value::ImageFormats(ImageFormats {
        formats: context.image_formats(command.flags, command.image_type)?,
    })))
}

pub fn create_sampler(objects: &mut SessionObjects, command: CreateSampler) -> Outcome {
    let context: Arc<Context> = objects.registry.get(command.context)?;
    let sampler = Sampler::new(&context, &command)?;
    objects.registry.insert(command.id, Arc::new(sampler)).map(|()| None)
}
