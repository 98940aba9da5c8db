cmake_minimum_required(VERSION 3.16)
project(bevrt_example CXX)

find_package(bevrt REQUIRED)
add_executable(detect detect.cpp)
target_compile_features(detect PRIVATE cxx_std_17)
target_link_libraries(detect PRIVATE bevrt::bevrt)
