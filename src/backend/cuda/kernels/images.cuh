// Gathers, augments and normalizes the images. Lanes past the last image repeat the first.

// A block transposes LOAD_PIXELS pixels of one channel of one block of images. The padding spreads
// the pixels over the banks.
struct ImageMemory {
  SampleDescriptor samples[LANES];
  alignas(8) u8 pixels[LOAD_PIXELS][LANES + 8];
};

DEVICE void run_load_images(const Launch& launch) {
  ImageMemory& memory = get_shared_memory<ImageMemory>();
  int block;
  const Load job = load_job<Load>(launch, block);
  int pixel_count = job.height * job.width;
  RowIndex coordinates = split_row_index(block, launch.image_blocks, divide_round_up(pixel_count, LOAD_PIXELS));
  int channel = coordinates.block, image_block = coordinates.y, first_pixel = coordinates.x * LOAD_PIXELS;
  if (int image = image_block * LANES + get_thread_index(); get_thread_index() < LANES) memory.samples[get_thread_index()] = launch.samples[image < launch.step->image_count ? image : 0];
  synchronize_block();

  const u8* source_pixels = launch.step->pixels;
  int pixel = get_thread_index() % LOAD_PIXELS, y = (first_pixel + pixel) / job.width, x = (first_pixel + pixel) % job.width;
  NO_UNROLL for (int first = get_thread_index() / LOAD_PIXELS * 8; first < LANES; first += THREADS / LOAD_PIXELS * 8) {
    u32 words[2] = {};
    UNROLL for (int i = 0; i < 8; i++) {
      const SampleDescriptor& sample = memory.samples[first + i];
      u64 line = ((u64)sample.image * job.channels + channel) * job.height + (y + sample.y_offset);
      bool is_visible = y >= sample.top && y < min(sample.bottom, job.height) && x >= sample.left && x < sample.right;
      words[i / 4] |= (u32)(is_visible ? source_pixels[line * job.width + (x * sample.x_step + sample.x_offset)] : 0) << i % 4 * 8;
    }
    *(uint2*)&memory.pixels[pixel][first] = {words[0], words[1]};
  }
  OutputChannel output = get_table<OutputChannel>(launch, job.outputs)[channel];
  int statistics_image_count = count_statistics_images(launch, job.computes_statistics, image_block);
  synchronize_block();

  wait_for_dependencies(launch);
  Affine affine = launch.affines[job.affines + channel];
  for (pixel = get_group_index(); pixel < LOAD_PIXELS; pixel += GROUPS) {
    const u32* words = (const u32*)&memory.pixels[pixel][VECTOR * get_thread_in_group()];
    Values values;
    UNROLL for (int i = 0; i < VECTOR; i++) values.elements[i] = apply_affine(words[i / 4] >> i % 4 * 8 & 255, affine);
    bool is_valid = first_pixel + pixel < pixel_count;
    write_row(launch, is_valid ? output : OutputChannel{NONE, NONE, NONE, NONE}, image_block * pixel_count + first_pixel + pixel, values, statistics_image_count);
  }
}
