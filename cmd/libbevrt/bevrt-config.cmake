# find_package(bevrt) defines the target bevrt::bevrt.
if(NOT TARGET bevrt::bevrt)
  get_filename_component(_bevrt_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(bevrt::bevrt SHARED IMPORTED)
  set_target_properties(bevrt::bevrt PROPERTIES
    IMPORTED_LOCATION "${_bevrt_prefix}/lib/libbevrt.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_bevrt_prefix}/include")
  unset(_bevrt_prefix)
endif()
