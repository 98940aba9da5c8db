// Detects objects in a cloud that arrives as a ROS PointCloud2 message would.
//
//   detect MODEL_FOLDER CLOUD.pcd.bin
#include <bevrt.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

// The parts of sensor_msgs::msg::PointCloud2 that matter here.
struct PointCloud2 {
  struct Field {
    std::string name;
    uint32_t offset;
    uint8_t datatype;
  };
  uint32_t height, width, point_step, row_step;
  std::vector<Field> fields;
  std::vector<uint8_t> data;
};

static PointCloud2 receive(const char *path) {
  constexpr uint8_t kFloat32 = 7;
  constexpr uint32_t kStep = 20;  // x, y, z, intensity, ring
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    std::perror(path);
    std::exit(1);
  }
  std::vector<uint8_t> data(std::istreambuf_iterator<char>(file), {});
  const uint32_t width = data.size() / kStep;
  return {1, width, kStep, width * kStep,
          {{"x", 0, kFloat32}, {"y", 4, kFloat32}, {"z", 8, kFloat32}, {"intensity", 12, kFloat32}},
          std::move(data)};
}

static void check(bevrt_status status) {
  if (status != BEVRT_OK) {
    std::fprintf(stderr, "bevrt: %s\n", bevrt_error());
    std::exit(1);
  }
}

int main(int argc, char **argv) {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s MODEL_FOLDER CLOUD.pcd.bin\n", argv[0]);
    return 2;
  }

  // Once, when the node starts.
  bevrt_options options{};
  options.threads = 2;
  bevrt_handle detector, stream;
  check(bevrt_open_detector(argv[1], &options, &detector));
  check(bevrt_open_stream(detector, &stream));
  std::vector<bevrt_box> boxes(500);

  // For each message. The points are read where they lie.
  const PointCloud2 message = receive(argv[2]);
  std::vector<bevrt_field> fields;
  for (const auto &field : message.fields) fields.push_back({field.name.c_str(), field.offset, field.datatype});
  bevrt_frame frame{};
  frame.cloud = {message.data.data(), message.data.size(), message.width, message.height,
                 message.point_step,  message.row_step,    fields.data(), fields.size()};
  size_t count;
  check(bevrt_detect(stream, &frame, boxes.data(), boxes.size(), &count));
  for (size_t i = 0; i < count; i++) {
    std::printf("%s %.3f at (%.2f, %.2f)\n", boxes[i].label, boxes[i].score, boxes[i].center[0], boxes[i].center[1]);
  }

  check(bevrt_close(stream));
  check(bevrt_close(detector));
}
