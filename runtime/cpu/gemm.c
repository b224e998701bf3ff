// The blocked GEMM: cuts the product into tiles, and runs the inner loops over each.
//
// One thread computes a whole tile in its scratch memory and hands it to the epilogue. The order of
// additions is fixed by the method and its depths, which the product alone decides. The size of the
// tiles follows the number of threads, and does not show in the result.

#include "elements.h"
#include "gemm_kernels.h"
#include "pool.h"

enum {
  /// A panel of B this deep stays in the L1 cache while a block of A streams from L2.
  BLOCK_DEPTH = 256,
  /// How many rows of B the streaming method reads side by side.
  STREAM_DEPTH = 8,
  DOT_DEPTH = 4096,
  /// Up to this many rows of A, reading B from memory takes about as long as the arithmetic.
  FEW_ROWS = 16,
  MAX_TILE_ROWS = 256,
  MAX_TILE_COLUMNS = 384,
  MAX_FLAT_TILE_COLUMNS = 2048,
  /// The epilogue's ABI starts tiles at multiples of this.
  COLUMN_STEP = 64,
  /// Added to row strides in scratch memory, so that the rows fall into different cache sets.
  ROW_PADDING = 16,
  MAX_PANEL_WIDTH = 32,
  /// Multiply-adds that repay handing work to another thread.
  WORK_PER_THREAD = 1 << 16,
  CACHE_LINE = 64,
};

typedef struct {
  _Alignas(CACHE_LINE) char a[MAX_TILE_ROWS * (BLOCK_DEPTH + ROW_PADDING) * 8];
  _Alignas(CACHE_LINE) char b[BLOCK_DEPTH * MAX_PANEL_WIDTH * 8];
  _Alignas(CACHE_LINE) char c[MAX_TILE_ROWS * (MAX_TILE_COLUMNS + ROW_PADDING) * 8];
} Scratch;

_Static_assert(sizeof(Scratch) <= INGOT_CPU_SCRATCH_BYTES, "a tile must fit a thread's scratch");
_Static_assert(FEW_ROWS *(DOT_DEPTH + ROW_PADDING) * sizeof(float) <= sizeof(((Scratch *)0)->a),
               "the dot method's rows of A must fit");
_Static_assert(FEW_ROWS *(MAX_FLAT_TILE_COLUMNS + ROW_PADDING) * 8 <= sizeof(((Scratch *)0)->c),
               "a flat tile must fit");

typedef enum {
  /// Outer products over deep, packed panels of B.
  METHOD_BLOCKED,
  /// Few rows, and B contiguous along n: outer products over shallow panels, in memory order.
  METHOD_STREAM,
  /// Few rows, and B contiguous along k: dot products.
  METHOD_DOT,
} Method;

typedef struct {
  const IngotCpuGemm *gemm;
  IngotCpuEpilogue epilogue;
  void *const *buffers;
  const int64_t *sizes;

  Method method;
  IngotCpuType accumulator;
  const IngotCpuMicroKernel *kernel;
  int64_t tile_rows, tile_columns;
  int64_t row_tiles, column_tiles;
  int64_t tiles, chunks;
} Plan;

/// The operands of one tile: `a` is [m, k], `b` is [n, k] and `c` is [m, n].
typedef struct {
  IngotCpuBlock a, b;
  char *c;
  int64_t c_stride;
} Tile;

static IngotCpuBlock slice(IngotCpuBlock block, int64_t row, int64_t max_rows, int64_t column,
                           int64_t max_columns) {
  block.data += ingot_bytes_of(block.type, row * block.row_stride + column * block.column_stride);
  block.rows = ingot_min(block.rows - row, max_rows);
  block.columns = ingot_min(block.columns - column, max_columns);
  return block;
}

static IngotCpuBlock transposed(IngotCpuBlock block) {
  return (IngotCpuBlock){block.data, block.type,          block.columns,
                         block.rows, block.column_stride, block.row_stride};
}

/// Walks the cache lines of a block, so that fetching it overlaps with arithmetic on another.
typedef struct {
  const char *run;
  int64_t runs, run_bytes, run_stride;
  int64_t offset;
  int64_t lines_per_step;
} Prefetcher;

static inline Prefetcher plan_prefetch(IngotCpuBlock block, int64_t steps) {
  if (block.column_stride != 1)
    block = transposed(block);
  if (block.column_stride != 1 || block.rows <= 0 || block.columns <= 0)
    return (Prefetcher){0};
  int64_t run_bytes = ingot_bytes_of(block.type, block.columns);
  int64_t run_stride = ingot_bytes_of(block.type, block.row_stride);
  int64_t lines = block.rows * ingot_ceil_div(run_bytes, CACHE_LINE);
  return (Prefetcher){block.data, block.rows, run_bytes,
                      run_stride, 0,          ingot_ceil_div(lines, steps)};
}

static inline void prefetch_step(Prefetcher *prefetcher) {
  for (int64_t i = 0; i < prefetcher->lines_per_step && prefetcher->runs > 0; ++i) {
    __builtin_prefetch(prefetcher->run + prefetcher->offset, 0, 2);
    prefetcher->offset += CACHE_LINE;
    if (prefetcher->offset >= prefetcher->run_bytes) {
      prefetcher->offset = 0;
      prefetcher->run += prefetcher->run_stride;
      --prefetcher->runs;
    }
  }
}

/// Adds to the tile the products over [k, k + depth), for which `a` holds the rows of A.
static void multiply_panels(const Plan *plan, const Tile *tile, IngotCpuBlock a, int64_t k,
                            int64_t depth, Scratch *scratch) {
  const int64_t bytes = ingot_element_bytes(plan->accumulator);
  const int64_t width = plan->kernel->width, height = plan->kernel->max_rows;
  const int64_t steps = ingot_ceil_div(a.rows, height);
  const bool stream = plan->method == METHOD_STREAM;
  IngotCpuPanel panel = {.a_stride = a.row_stride, .c_stride = tile->c_stride, .accumulate = k > 0};

  for (int64_t n = 0; n < tile->b.rows; n += width) {
    IngotCpuBlock b = transposed(slice(tile->b, n, width, k, depth));
    panel.depth = b.rows;
    if (stream && b.type == plan->accumulator && b.columns == width) {
      panel.b = b.data;
      panel.b_stride = b.row_stride;
    } else {
      ingot_cpu_pack(&b, scratch->b, width, width);
      panel.b = scratch->b;
      panel.b_stride = width;
    }

    // With a single pass, the panel's own loads keep as many fetches in flight as prefetches would.
    Prefetcher prefetcher = {0};
    if (steps > 1 || !stream) {
      // The very next shallow panel is needed too soon to be worth fetching.
      bool deeper = stream || n + width >= tile->b.rows;
      prefetcher = plan_prefetch(deeper ? slice(tile->b, stream ? n : 0, width, k + b.rows, depth)
                                        : slice(tile->b, n + width, width, k, depth),
                                 steps);
    }

    for (int64_t m = 0; m < a.rows; m += panel.rows) {
      // Two middling tiles hide the latency of an FMA better than a full one and a sliver.
      int64_t left = a.rows - m;
      panel.rows = left >= 2 * height ? height : left > height ? left / 2 : left;
      panel.a = a.data + m * a.row_stride * bytes;
      panel.c = tile->c + (m * tile->c_stride + n) * bytes;
      prefetch_step(&prefetcher);
      plan->kernel->run(&panel);
    }
  }
}

static void multiply_outer(const Plan *plan, const Tile *tile, Scratch *scratch) {
  const int64_t depth = plan->method == METHOD_STREAM ? STREAM_DEPTH : BLOCK_DEPTH;
  // Rows that crowd into a few cache sets are worth copying, if several panels pass over them.
  const bool crowded = tile->a.row_stride * ingot_element_bytes(tile->a.type) % 2048 == 0;
  const bool in_place = tile->a.type == plan->accumulator && tile->a.column_stride == 1 &&
                        (!crowded || tile->b.rows <= COLUMN_STEP);
  for (int64_t k = 0; k < tile->a.columns; k += BLOCK_DEPTH) {
    IngotCpuBlock a = slice(tile->a, 0, tile->a.rows, k, BLOCK_DEPTH);
    if (!in_place) {
      const int64_t stride = BLOCK_DEPTH + ROW_PADDING;
      ingot_cpu_pack(&a, scratch->a, stride, a.columns);
      a = (IngotCpuBlock){scratch->a, plan->accumulator, a.rows, a.columns, stride, 1};
    }
    for (int64_t step = 0; step < a.columns; step += depth)
      multiply_panels(plan, tile, slice(a, 0, a.rows, step, depth), k + step, depth, scratch);
  }
}

static void multiply_dots(const Tile *tile, Scratch *scratch) {
  for (int64_t k = 0; k < tile->a.columns; k += DOT_DEPTH) {
    IngotCpuBlock a = slice(tile->a, 0, tile->a.rows, k, DOT_DEPTH);
    IngotCpuBlock b = slice(tile->b, 0, tile->b.rows, k, DOT_DEPTH);
    int64_t unit = ingot_is_packed(b.type) ? INGOT_GROUP : ROW_PADDING;
    int64_t padded = ingot_ceil_div(a.columns, unit) * unit;
    ingot_cpu_pack(&a, scratch->a, padded + ROW_PADDING, padded);
    ingot_cpu_dot_rows((const float *)scratch->a, padded + ROW_PADDING, a.rows, &b,
                       (float *)tile->c, tile->c_stride, k > 0);
  }
}

static int64_t padded_depth(const IngotCpuGemm *gemm) {
  return ingot_ceil_div(gemm->k, INGOT_GROUP) * INGOT_GROUP;
}

static void apply_row_scales(const IngotCpuGemm *gemm, const Tile *tile) {
  float scales[MAX_FLAT_TILE_COLUMNS];
  for (int64_t n = 0; n < tile->b.rows; ++n)
    memcpy(&scales[n], tile->b.data + n * tile->b.row_stride + padded_depth(gemm), sizeof(float));
  for (int64_t m = 0; m < tile->a.rows; ++m)
    for (int64_t n = 0; n < tile->b.rows; ++n)
      ((float *)tile->c)[m * tile->c_stride + n] *= scales[n];
}

/// The [rows, k] matrix that `operand` contributes to product number `batch`.
static IngotCpuBlock batch_matrix(const IngotCpuGemm *gemm, const IngotCpuMatrix *operand,
                                  int64_t rows, int64_t batch) {
  if (ingot_is_packed(operand->type)) {
    int64_t stride = padded_depth(gemm) + (ingot_has_row_scales(operand->type) ? sizeof(float) : 0);
    const char *data = operand->data;
    return (IngotCpuBlock){data + ingot_bytes_of(operand->type, batch * rows * stride),
                           operand->type,
                           rows,
                           gemm->k,
                           stride,
                           1};
  }
  int64_t offset = 0;
  for (int axis = gemm->batch_rank - 1; axis >= 0; --axis) {
    offset += batch % gemm->batch_sizes[axis] * operand->batch_strides[axis];
    batch /= gemm->batch_sizes[axis];
  }
  const char *data = (const char *)operand->data + offset * ingot_element_bytes(operand->type);
  return (IngotCpuBlock){data,    operand->type,       rows,
                         gemm->k, operand->row_stride, operand->k_stride};
}

static void run_tile(const Plan *plan, int64_t index, Scratch *scratch) {
  const IngotCpuGemm *gemm = plan->gemm;
  // Neighbouring tiles share their piece of the larger operand, so that it is read once.
  int64_t per_batch = plan->row_tiles * plan->column_tiles;
  int64_t batch = index / per_batch, within = index % per_batch;
  bool tall = gemm->m > gemm->n;
  int64_t m0 = (tall ? within / plan->column_tiles : within % plan->row_tiles) * plan->tile_rows;
  int64_t n0 = (tall ? within % plan->column_tiles : within / plan->row_tiles) * plan->tile_columns;

  Tile tile = {
      .a = slice(batch_matrix(gemm, &gemm->a, gemm->m, batch), m0, plan->tile_rows, 0, gemm->k),
      .b = slice(batch_matrix(gemm, &gemm->b, gemm->n, batch), n0, plan->tile_columns, 0, gemm->k),
      .c = scratch->c,
      .c_stride = plan->tile_columns + ROW_PADDING,
  };
  if (gemm->k == 0)
    memset(tile.c, 0,
           (size_t)(tile.a.rows * tile.c_stride * ingot_element_bytes(plan->accumulator)));
  else if (plan->method == METHOD_DOT)
    multiply_dots(&tile, scratch);
  else
    multiply_outer(plan, &tile, scratch);
  if (ingot_has_row_scales(tile.b.type))
    apply_row_scales(gemm, &tile);
  plan->epilogue(plan->buffers, plan->sizes, batch, m0, m0 + tile.a.rows, n0, n0 + tile.b.rows,
                 tile.c, tile.c_stride);
}

static void run_chunk(const void *job, int64_t chunk, void *scratch) {
  const Plan *plan = job;
  int64_t end = ingot_split_point(plan->tiles, plan->chunks, chunk + 1);
  for (int64_t index = ingot_split_point(plan->tiles, plan->chunks, chunk); index < end; ++index)
    run_tile(plan, index, scratch);
}

static Method choose_method(const IngotCpuGemm *gemm, IngotCpuType accumulator) {
  if (gemm->m > FEW_ROWS)
    return METHOD_BLOCKED;
  // Short dot products spend their time adding up lanes.
  if (accumulator == INGOT_CPU_F32 && gemm->b.k_stride == 1 && gemm->k >= 8 * gemm->m)
    return METHOD_DOT;
  // Narrow rows of B are already close to memory order.
  if (gemm->b.row_stride == 1 && !ingot_is_packed(gemm->b.type) && gemm->n > 2 * COLUMN_STEP)
    return METHOD_STREAM;
  return METHOD_BLOCKED;
}

/// Picks the tile with the earliest estimated finish. Large tiles pack the operands fewer times,
/// and small ones share out more evenly.
static void choose_tiles(Plan *plan, int64_t batches, int threads) {
  // Reading and packing an element, and starting a tile, in units of one multiply-add.
  const double a_cost = 6, b_cost = 10, tile_cost = 4096;
  const int64_t m = plan->gemm->m, n = plan->gemm->n, height = plan->kernel->max_rows;
  const int64_t max_columns = m <= FEW_ROWS ? MAX_FLAT_TILE_COLUMNS : MAX_TILE_COLUMNS;
  const int64_t fewest_row_tiles = ingot_ceil_div(m, MAX_TILE_ROWS);
  const int64_t most_row_tiles = fewest_row_tiles + (m <= FEW_ROWS ? 0 : threads - 1);

  double best = -1;
  for (int64_t wanted = fewest_row_tiles; wanted <= most_row_tiles; ++wanted) {
    int64_t rows = ingot_ceil_div(ingot_ceil_div(m, wanted), height) * height;
    rows = ingot_min(ingot_min(rows, m), MAX_TILE_ROWS);
    int64_t row_tiles = ingot_ceil_div(m, rows);
    for (int64_t columns = COLUMN_STEP; columns <= max_columns && columns < n + COLUMN_STEP;
         columns += COLUMN_STEP) {
      int64_t column_tiles = ingot_ceil_div(n, columns);
      int64_t tiles = batches * row_tiles * column_tiles;
      double used = (double)ingot_min(columns, n);
      double each = (double)plan->gemm->k * ((double)rows * (used + a_cost) + used * b_cost);
      double time = (double)ingot_ceil_div(tiles, threads) * (each + tile_cost);
      if (best >= 0 && time >= best)
        continue;
      best = time;
      plan->tile_rows = rows;
      plan->tile_columns = columns;
      plan->row_tiles = row_tiles;
      plan->column_tiles = column_tiles;
      plan->tiles = tiles;
    }
  }
}

void ingot_cpu_gemm(IngotCpu *cpu, const IngotCpuGemm *gemm, IngotCpuEpilogue epilogue,
                    void *const *buffers, const int64_t *sizes) {
  int64_t batches = 1;
  for (int axis = 0; axis < gemm->batch_rank; ++axis)
    batches *= gemm->batch_sizes[axis];
  if (batches <= 0 || gemm->m <= 0 || gemm->n <= 0)
    return;

  Plan plan = {.gemm = gemm, .epilogue = epilogue, .buffers = buffers, .sizes = sizes};
  plan.accumulator = ingot_accumulator_type(gemm->a.type);
  plan.kernel = ingot_cpu_micro_kernel(plan.accumulator, cpu->avx512);
  plan.method = choose_method(gemm, plan.accumulator);

  // Loading B costs about 4 more rows, and the epilogue about 16 more steps of k.
  double work = (double)batches * (double)(gemm->m + 4) * (double)gemm->n * (double)(gemm->k + 16);
  int threads = work >= (double)WORK_PER_THREAD * cpu->threads
                    ? cpu->threads
                    : (int)ingot_max((int64_t)work / WORK_PER_THREAD, 1);
  choose_tiles(&plan, batches, threads);
  plan.chunks = ingot_min(plan.tiles, (int64_t)threads * 64);
  ingot_cpu_parallel(cpu, threads, (int32_t)plan.chunks, run_chunk, &plan);
}
