// Resizes windows of RGB images to the step's pixels, with one thread per output pixel. As on the
// host, the vertical filter runs first, and its results are rounded to bytes.

DEVICE u32 round_to_byte(u32 sum) { return min((int)((sum + (1u << (WEIGHT_BITS - 1))) >> WEIGHT_BITS), 255); }

DEVICE void run_resize_images(const Launch& launch) {
  wait_for_dependencies(launch);
  int image_count = launch.step->image_count, image = get_block_index() % image_count;
  const Resize job = get_table<Resize>(launch, 0)[image];
  int pixel_count = job.height * job.width, pixel = get_block_index() / image_count * THREADS + get_thread_index();
  if (pixel >= pixel_count) return;
  const u32* x_taps = job.x_filter + pixel % job.width * (1 + job.x_tap_count);
  const u32* y_taps = job.y_filter + pixel / job.width * (1 + job.y_tap_count);
  const u8* corner = job.pixels + 3 * ((u64)y_taps[0] * job.source_width + x_taps[0]);

  u32 colour[3] = {};
  NO_UNROLL for (int x = 0; x < job.x_tap_count; x++) {
    u32 column[3] = {};
    NO_UNROLL for (int y = 0; y < job.y_tap_count; y++) {
      const u8* source = corner + 3 * ((u64)y * job.source_width + x);
      UNROLL for (int channel = 0; channel < 3; channel++) column[channel] += y_taps[1 + y] * source[channel];
    }
    UNROLL for (int channel = 0; channel < 3; channel++) colour[channel] += x_taps[1 + x] * round_to_byte(column[channel]);
  }
  UNROLL for (int channel = 0; channel < 3; channel++) colour[channel] = round_to_byte(colour[channel]);
  if (job.channels == 1) colour[0] = (LUMA_RED * colour[0] + LUMA_GREEN * colour[1] + LUMA_BLUE * colour[2] + 0x8000) >> 16;
  UNROLL for (int channel = 0; channel < 3; channel++)
    if (channel < job.channels) launch.step->pixels[((u64)image * job.channels + channel) * pixel_count + pixel] = colour[channel];
}
