/* Exercises the C interface, and misuses it.
 *
 *   api_test RELU.onnx MODEL_FOLDER [RUNS_TO_TIME]
 *
 * The model maps x float32[n] to y = Relu(x). */
#include <bevrt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ASSERT(condition)                                                      \
  if (!(condition)) {                                                          \
    printf("line %d: %s; last error: %s\n", __LINE__, #condition, bevrt_error()); \
    exit(1);                                                                   \
  }
#define FAILS(call, status, words) ASSERT((call) == (status) && strstr(bevrt_error(), words))

static bevrt_handle engine;

static bevrt_tensor vector(const char *name, float *data, int count) {
  return (bevrt_tensor){name, BEVRT_FLOAT32, 1, {count}, data, count * sizeof(float)};
}

/* Runs until the engine is closed, which must be the only way to fail. */
static void *run_until_closed(void *runs) {
  for (int i = 0;; i++) {
    float x[3] = {-1, i, 5}, y[3] = {9, 9, 9};
    bevrt_tensor in = vector("x", x, 2 + i % 2), out = vector("y", y, 3);
    bevrt_status status = bevrt_run(engine, &in, 1, &out, 1);
    if (status == BEVRT_BAD_CALL) return NULL;
    ASSERT(status == BEVRT_OK && out.shape[0] == in.shape[0] && y[0] == 0 && y[1] == x[1] && y[2] == (i % 2 ? 5 : 9));
    __atomic_fetch_add((int *)runs, 1, __ATOMIC_RELAXED);
  }
}

static void test_engine(const char *path, int runs_to_time) {
  FAILS(bevrt_open(NULL, NULL, &engine), BEVRT_BAD_CALL, "path is null");
  FAILS(bevrt_open(path, NULL, NULL), BEVRT_BAD_CALL, "handle is null");
  FAILS(bevrt_open("absent.onnx", NULL, &engine), BEVRT_FAILED, "absent.onnx");
  FAILS(bevrt_open(path, &(bevrt_options){.device = "tpu"}, &engine), BEVRT_FAILED, "not cpu, cuda");
  ASSERT(engine == 0 && bevrt_open(path, NULL, &engine) == BEVRT_OK);

  bevrt_model model;
  FAILS(bevrt_describe(engine, NULL), BEVRT_BAD_CALL, "null");
  ASSERT(bevrt_describe(engine, &model) == BEVRT_OK && model.input_count == 1 && model.output_count == 1);
  ASSERT(!strcmp(model.outputs[0].name, "y") && model.inputs[0].type == BEVRT_FLOAT32 && model.inputs[0].shape[0] == -1);

  float x[4] = {-1, 2, -3, 4}, y[5] = {9, 9, 9, 9, 9};
  bevrt_tensor in = vector("x", x, 4), out = vector("y", y, 3), bad;
  for (int warm = 0; warm < 2; warm++) {
    FAILS(bevrt_run(engine, &in, 1, &out, 1), BEVRT_SHORT_BUFFER, "needs 16 bytes");
    ASSERT(out.shape[0] == 4 && y[3] == 9);
  }
  out.size = sizeof y;
  ASSERT(bevrt_run(engine, &in, 1, &out, 1) == BEVRT_OK && y[0] == 0 && y[1] == 2 && y[3] == 4 && y[4] == 9);

  FAILS(bevrt_run(engine, NULL, 1, &out, 1), BEVRT_BAD_CALL, "inputs is null");
  FAILS(bevrt_run(engine, NULL, 0, &out, 1), BEVRT_FAILED, "\"x\" (float32[n]) is missing");
  bad = in, bad.name = NULL;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_FAILED, "no input");
  bad = in, bad.data = NULL;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_BAD_CALL, "data is null");
  bad = in, bad.size = 15;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_SHORT_BUFFER, "input \"x\"");
  bad = in, bad.rank = 17;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_BAD_CALL, "rank 17");
  bad = in, bad.shape[0] = -4;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_FAILED, "negative");
  bad = in, bad.type = BEVRT_INT32;
  FAILS(bevrt_run(engine, &bad, 1, &out, 1), BEVRT_FAILED, "want float32");
  bad = out, bad.data = NULL;
  FAILS(bevrt_run(engine, &in, 1, &bad, 1), BEVRT_BAD_CALL, "data is null");

  if (runs_to_time) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < runs_to_time; i++) ASSERT(bevrt_run(engine, &in, 1, &out, 1) == BEVRT_OK);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.0f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / runs_to_time);
  }

  pthread_t threads[4];
  int runs = 0;
  for (int i = 0; i < 4; i++) ASSERT(!pthread_create(&threads[i], NULL, run_until_closed, &runs));
  while (__atomic_load_n(&runs, __ATOMIC_RELAXED) < 2000) continue;
  ASSERT(bevrt_close(engine) == BEVRT_OK);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  FAILS(bevrt_close(engine), BEVRT_BAD_CALL, "not open");
  FAILS(bevrt_describe(engine, &model), BEVRT_BAD_CALL, "not an open engine");
}

static void test_detector(const char *folder) {
  bevrt_handle detector, stream, hurried;
  bevrt_model model;
  FAILS(bevrt_open_detector(NULL, NULL, &detector), BEVRT_BAD_CALL, "folder is null");
  ASSERT(bevrt_open_detector(folder, NULL, &detector) == BEVRT_OK && bevrt_open_stream(detector, &stream) == BEVRT_OK);
  FAILS(bevrt_describe(detector, &model), BEVRT_BAD_CALL, "not an open engine");

  size_t count = 9;
  bevrt_frame frame = {0};
  ASSERT(bevrt_detect(stream, &frame, NULL, 0, &count) == BEVRT_OK && count == 0);
  FAILS(bevrt_detect(stream, NULL, NULL, 0, &count), BEVRT_BAD_CALL, "null");
  FAILS(bevrt_detect(stream, &frame, NULL, 5, &count), BEVRT_BAD_CALL, "boxes is null");

  float points[6] = {1, 2, 0, 3, 4, 0};
  bevrt_field fields[] = {{"x", 0, 7}, {"y", 4, 7}, {"z", 8, 7}};
  frame.cloud = (bevrt_cloud){points, sizeof points - 1, 2, 1, 12, 24, fields, 3};
  FAILS(bevrt_detect(stream, &frame, NULL, 0, &count), BEVRT_FAILED, "23");
  frame.cloud.size = sizeof points;

  ASSERT(bevrt_close(detector) == BEVRT_OK);
  FAILS(bevrt_detect(stream, &frame, NULL, 0, &count), BEVRT_BAD_CALL, "closed");
  ASSERT(bevrt_close(stream) == BEVRT_OK);

  ASSERT(bevrt_open_detector(folder, &(bevrt_options){.threads = 1, .timeout_ms = 1}, &hurried) == BEVRT_OK);
  ASSERT(bevrt_open_stream(hurried, &stream) == BEVRT_OK);
  FAILS(bevrt_detect(stream, &frame, NULL, 0, &count), BEVRT_TIMEOUT, "deadline");
  ASSERT(bevrt_close(stream) == BEVRT_OK && bevrt_close(hurried) == BEVRT_OK);
}

int main(int argc, char **argv) {
  test_engine(argv[1], argc > 3 ? atoi(argv[3]) : 0);
  test_detector(argv[2]);
}
