
// What an open program does when it meets new sizes: it works out the values that its tables
// stand for, and lays out its arena.

typedef struct { int64_t $buffer_fields; } Buffer;
typedef struct { int64_t start, end, last; } Taken;

enum { VALUES = $value_count, BUFFERS = $buffer_count, ALIGNMENT = $alignment };

static const Buffer buffers[BUFFERS + 1] = {
$buffers
};

$size_functions
static double ratio(int64_t a, int64_t b) { return (most(a, b) + 0.5) / (least(a, b) + 0.5); }

// Each point has the rows and the work of a kernel, at sizes for which it has a schedule.
static int64_t nearest(const int64_t *points, long count, int64_t rows, int64_t work) {
  long best = 0;
  double least_distance = 0;
  for (long i = 0; i < count; i++) {
    const double distance = ratio(rows, points[2 * i]) * ratio(work, points[2 * i + 1]);
    if (!i || distance < least_distance) best = i, least_distance = distance;
  }
  return best;
}

static void work_out(const int64_t *symbols, int64_t *values) {
$statements
}

// Places the buffers by first fit, in the order of their first use. So a size that becomes known
// in mid-run moves no buffer that is already filled. Returns the bytes that the arena must have.
ENGINE_API int64_t aoe_lay_out(const int64_t *symbols, int64_t *values, char *arena, void **tensors) {
  work_out(symbols, values);
  tensors[aoe_program.values_tensor] = values;
  Taken taken[$most_live];
  long count = 0;
  int64_t top = 0;
  for (const Buffer *buffer = buffers; buffer < buffers + BUFFERS; buffer++) {
    long live = 0, place = 0;
    for (long i = 0; i < count; i++)
      if (taken[i].last >= buffer->first) taken[live++] = taken[i];
    const int64_t bytes = (most(value_of(buffer->nbytes, values), 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    int64_t start = 0;
    while (place < live && taken[place].start - start < bytes) start = taken[place++].end;
    memmove(&taken[place + 1], &taken[place], (live - place) * sizeof(Taken));
    taken[place] = (Taken){start, start + bytes, buffer->last};
    count = live + 1, top = most(top, start + bytes);
    tensors[buffer->tensor] = (void *)((uintptr_t)arena + start);
  }
  return top;
}

ENGINE_API const int64_t aoe_value_count = VALUES;
