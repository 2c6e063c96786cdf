// AcmeEngine, the op that runs what acme_backend.py compiles.
// docs/reference/vendors.md says how to build it.

#include <stdlib.h>

// ops.h uses these names as only C++ allows.
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_DimensionHandle TF_DimensionHandle;

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

enum { COPY, RELU, BIAS, CONVOLVE };

// One row of a batch. The rank counts the batch axis, and the axes that it lacks are 1.
typedef struct {
  int32_t rank, height, width, channels;
} Row;

// A blob is a sequence of these. Each maps one row of the batch to the next layer's.
typedef struct {
  int32_t opcode;
  Row in, out;
  int32_t window[2], strides[2];
  int32_t count;
  float weights[];
} Layer;

typedef struct {
  const Layer *first, *last;
  int64_t widest;  // The most elements in any layer's row.
} Engine;

static const Layer* next(const Layer* layer) { return (const Layer*)&layer->weights[layer->count]; }

// In a double, so that no sizes overflow it.
static double elements(Row row) { return (double)row.height * row.width * row.channels; }

static int is_row(Row row) {
  const int32_t sizes[] = {row.height, row.width, row.channels};
  for (int axis = 0; axis < 3; axis++) {
    if (sizes[axis] < 1 || (axis + row.rank < 4 && sizes[axis] > 1)) return 0;
  }
  return row.rank >= 1 && row.rank <= 4 && elements(row) <= INT32_MAX;
}

// Writes a batch's shape into four sizes, and returns where it starts.
static int64_t* shape_of(int64_t batch, Row row, int64_t* sizes) {
  sizes[1] = row.height, sizes[2] = row.width, sizes[3] = row.channels;
  sizes[4 - row.rank] = batch;
  return &sizes[4 - row.rank];
}

static int is_sound(const Layer* layer, const Layer* previous) {
  if (!is_row(layer->in) || !is_row(layer->out)) return 0;
  for (int axis = 0; axis < 2; axis++) {
    if (layer->window[axis] < 1 || layer->strides[axis] < 1) return 0;
  }
  double in = elements(layer->in), out = elements(layer->out);
  if (previous && elements(previous->out) != in) return 0;
  double taps = (double)layer->window[0] * layer->window[1] * layer->in.channels;
  switch (layer->opcode) {
    case COPY:
    case RELU: return in == out && layer->count == 0;
    case BIAS: return in == out && layer->count == layer->out.channels;
    case CONVOLVE: return layer->count == taps * layer->out.channels;
    default: return 0;
  }
}

// A blob comes from a file, so nothing in it is trusted.
static int load(Engine* engine, const char* end) {
  for (const Layer* layer = engine->first; (const char*)layer < end; layer = next(layer)) {
    size_t left = end - (const char*)layer;
    if (left < sizeof(Layer) || !is_sound(layer, engine->last)) return 0;
    if ((left - sizeof(Layer)) / sizeof(float) < (size_t)layer->count) return 0;
    if (elements(layer->out) > engine->widest) engine->widest = elements(layer->out);
    engine->last = layer;
  }
  return engine->last != NULL;
}

static void* create(TF_OpKernelConstruction* context) {
  TF_Status* status = TF_NewStatus();
  int32_t list_size, size = 0;
  TF_OpKernelConstruction_GetAttrSize(context, "blob", &list_size, &size, status);
  Engine* engine = calloc(1, sizeof(Engine) + size);
  if (engine) {
    char* blob = (char*)(engine + 1);
    engine->first = (const Layer*)blob;
    TF_OpKernelConstruction_GetAttrString(context, "blob", blob, size, status);
    if (!load(engine, blob + size)) TF_SetStatus(status, TF_INVALID_ARGUMENT, "the blob is damaged");
  } else {
    TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "there is no memory for the blob");
  }
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(context, status);
  TF_DeleteStatus(status);
  return engine;
}

// What "SAME" puts before an axis. For the sizes that "VALID" gives, it is 0.
static int64_t padding(int64_t in, int64_t out, int64_t window, int64_t stride) {
  int64_t total = (out - 1) * stride + window - in;
  return total > 0 ? total / 2 : 0;
}

static void convolve(const Layer* layer, const float* x, float* y) {
  const Row in = layer->in, out = layer->out;
  const int32_t *window = layer->window, *strides = layer->strides;
  int64_t top = padding(in.height, out.height, window[0], strides[0]);
  int64_t left = padding(in.width, out.width, window[1], strides[1]);
  for (int64_t i = 0; i < out.height; i++) {
    for (int64_t j = 0; j < out.width; j++) {
      for (int64_t o = 0; o < out.channels; o++) {
        double sum = 0;
        for (int64_t tap = 0; tap < window[0] * window[1]; tap++) {
          int64_t row = i * strides[0] + tap / window[1] - top;
          int64_t column = j * strides[1] + tap % window[1] - left;
          if (row < 0 || row >= in.height || column < 0 || column >= in.width) continue;
          const float* pixel = &x[(row * in.width + column) * in.channels];
          const float* weights = &layer->weights[tap * in.channels * out.channels + o];
          for (int64_t c = 0; c < in.channels; c++) sum += pixel[c] * weights[c * out.channels];
        }
        *y++ = sum;
      }
    }
  }
}

static void run_layer(const Layer* layer, const float* x, float* y) {
  if (layer->opcode == CONVOLVE) {
    convolve(layer, x, y);
    return;
  }
  for (int64_t i = 0, size = elements(layer->out); i < size; i++) {
    y[i] = layer->opcode == BIAS ? x[i] + layer->weights[i % layer->count] : x[i];
    if (layer->opcode == RELU && y[i] < 0) y[i] = 0;
  }
}

// `scratch` has room for two of the widest rows.
static void run_row(const Engine* engine, const float* x, float* y, float* scratch) {
  for (const Layer* layer = engine->first; layer != engine->last; layer = next(layer)) {
    float* result = x == scratch ? scratch + engine->widest : scratch;
    run_layer(layer, x, result);
    x = result;
  }
  run_layer(engine->last, x, y);
}

static int is_batch_of(Row row, const TF_Tensor* x) {
  if (TF_NumDims(x) != row.rank) return 0;
  int64_t sizes[4], *shape = shape_of(TF_Dim(x, 0), row, sizes);
  for (int axis = 1; axis < row.rank; axis++) {
    if (TF_Dim(x, axis) != shape[axis]) return 0;
  }
  return 1;
}

static void run(const Engine* engine, TF_OpKernelContext* context, TF_Tensor* x, TF_Status* status) {
  if (!is_batch_of(engine->first->in, x)) {
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "the input has another shape than the blob");
    return;
  }
  const Row result = engine->last->out;
  int64_t batch = TF_Dim(x, 0), in = elements(engine->first->in), out = elements(result), sizes[4];
  TF_Tensor* y = TF_AllocateOutput(context, 0, TF_FLOAT, shape_of(batch, result, sizes),
                                   result.rank, batch * out * sizeof(float), status);
  float* scratch = malloc(2 * engine->widest * sizeof(float));
  if (!scratch) TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "there is no memory for a row");
  for (int64_t row = 0; row < batch && TF_GetCode(status) == TF_OK; row++) {
    const float* source = (const float*)TF_TensorData(x) + row * in;
    run_row(engine, source, (float*)TF_TensorData(y) + row * out, scratch);
  }
  free(scratch);
  TF_DeleteTensor(y);
}

static void compute(void* engine, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  TF_Tensor* x = NULL;
  TF_GetInput(context, 0, &x, status);
  if (TF_GetCode(status) == TF_OK) run(engine, context, x, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
  TF_DeleteTensor(x);
  TF_DeleteStatus(status);
}

// tf.load_op_library only opens a library, so this runs when it is opened.
__attribute__((constructor)) static void register_engine(void) {
  TF_Status* status = TF_NewStatus();
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder("AcmeEngine");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "blob: string");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_KernelBuilder* kernel = TF_NewKernelBuilder("AcmeEngine", "CPU", create, compute, free);
  TF_RegisterKernelBuilder("AcmeEngine", kernel, status);
  TF_DeleteStatus(status);
}
