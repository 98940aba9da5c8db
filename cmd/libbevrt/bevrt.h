/* bevrt runs ONNX models for driving perception. This is its whole C interface.
 *
 * Every function may be called from any thread. One that fails returns a status other than
 * BEVRT_OK, and bevrt_error() then says why. The library reads and writes the caller's memory
 * only during a call, and prints nothing. Zeroed structs hold the defaults. */
#ifndef BEVRT_H
#define BEVRT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum bevrt_status {
  BEVRT_OK = 0,
  BEVRT_FAILED = 1,       /* a bad model, input or frame, or a device fault */
  BEVRT_BAD_CALL = 2,     /* a null pointer, or a handle that is closed or of another kind */
  BEVRT_SHORT_BUFFER = 3, /* the result does not fit; its size has been written */
  BEVRT_TIMEOUT = 4       /* the handle is still usable */
} bevrt_status;

/* Why this thread's last failed call failed. It lasts until the thread's next failure. */
const char *bevrt_error(void);

/* An engine, a detector or a stream. A handle is never 0 and never issued twice. */
typedef uint64_t bevrt_handle;

/* Stops the handle's calls in progress and frees it. A detector's streams stop working with it. */
bevrt_status bevrt_close(bevrt_handle handle);

typedef struct bevrt_options {
  const char *device;    /* "cpu" (default), "cuda" or "cuda:N" */
  const char *precision; /* "native" (default), "tf32", "fp16", "bf16" or "int8" */
  int32_t threads;       /* 0 for every core */
  int32_t timeout_ms;    /* for each run or frame; 0 for none */
} bevrt_options;

/* ---- Tensors in, tensors out ---- */

/* ONNX's type codes. */
enum {
  BEVRT_FLOAT32 = 1, BEVRT_UINT8 = 2, BEVRT_INT8 = 3, BEVRT_UINT16 = 4, BEVRT_INT16 = 5,
  BEVRT_INT32 = 6, BEVRT_INT64 = 7, BEVRT_BOOL = 9, BEVRT_FLOAT16 = 10, BEVRT_FLOAT64 = 11,
  BEVRT_UINT32 = 12, BEVRT_UINT64 = 13, BEVRT_BFLOAT16 = 16
};

#define BEVRT_MAX_RANK 16

/* A dense, row-major tensor in host memory. */
typedef struct bevrt_tensor {
  const char *name;
  int32_t type;
  int32_t rank;
  int64_t shape[BEVRT_MAX_RANK];
  void *data;
  size_t size; /* the bytes at data, which may be more than the tensor needs */
} bevrt_tensor;

/* The inputs that a model needs and the outputs that it has, in the file's order. They have no
 * data. A rank or an extent that varies is -1; size is what the tensor needs, or 0 if that varies. */
typedef struct bevrt_model {
  const bevrt_tensor *inputs, *outputs;
  size_t input_count, output_count;
} bevrt_model;

/* Compiles an ONNX file. options may be null. */
bevrt_status bevrt_open(const char *path, const bevrt_options *options, bevrt_handle *engine);

/* The arrays and names last until the engine is closed. */
bevrt_status bevrt_describe(bevrt_handle engine, bevrt_model *model);

/* Runs the model. For each output that you want, set name, data and size; the call sets type,
 * rank and shape. After BEVRT_SHORT_BUFFER those tell the size to bring next time.
 * Several threads may run one engine at once. */
bevrt_status bevrt_run(bevrt_handle engine, const bevrt_tensor *inputs, size_t input_count,
                       bevrt_tensor *outputs, size_t output_count);

/* ---- Sensor data in, boxes out ---- */

/* sensor_msgs/PointField. datatype has ROS's codes: 2 is uint8 and 7 is float32. The fields read
 * are x, y, z, intensity (0 to 255) or reflectance (0 to 1), and time_lag. */
typedef struct bevrt_field {
  const char *name;
  uint32_t offset;
  uint8_t datatype;
} bevrt_field;

/* sensor_msgs/PointCloud2, little-endian. */
typedef struct bevrt_cloud {
  const void *data;
  size_t size;
  uint32_t width, height, point_step, row_step;
  const bevrt_field *fields;
  size_t field_count;
} bevrt_cloud;

/* An undistorted sensor_msgs/Image and its calibration. Matrices are row-major. */
typedef struct bevrt_camera {
  const char *name;     /* such as "CAM_FRONT"; if all are null, cameras are taken in order */
  const char *encoding; /* "rgb8" (default), "bgr8", "rgba8", "bgra8" or "mono8" */
  const void *data;
  size_t size;
  uint32_t width, height, step;
  double intrinsics[9];
  double lidar_to_camera[16];
} bevrt_camera;

typedef struct bevrt_frame {
  bevrt_cloud cloud;
  const bevrt_camera *cameras;
  size_t camera_count;
  /* With a time and a pose, a stream joins the frame to those before it. */
  int64_t time_ns;
  double ego_to_world[16];
  double lidar_to_ego[16]; /* all zero for the identity */
} bevrt_frame;

/* In the lidar's frame and in metres. */
typedef struct bevrt_box {
  const char *label; /* lasts until the detector is closed */
  int32_t class_index;
  float score;
  float center[3];   /* at mid-height */
  float size[3];     /* length, width, height */
  float yaw;         /* counter-clockwise from +x to the length axis */
  float velocity[2];
} bevrt_box;

/* Loads a BEVFusion or BEVFormer model folder. options may be null. */
bevrt_status bevrt_open_detector(const char *folder, const bevrt_options *options, bevrt_handle *detector);

/* A stream holds one vehicle's past and its working memory. It takes one frame at a time. */
bevrt_status bevrt_open_stream(bevrt_handle detector, bevrt_handle *stream);

/* Writes the boxes, best first, and their number. BEVRT_SHORT_BUFFER means that the frame has been
 * taken and the best `capacity` written, while *count is the number found. */
bevrt_status bevrt_detect(bevrt_handle stream, const bevrt_frame *frame, bevrt_box *boxes,
                          size_t capacity, size_t *count);

#ifdef __cplusplus
}
#endif

#endif
