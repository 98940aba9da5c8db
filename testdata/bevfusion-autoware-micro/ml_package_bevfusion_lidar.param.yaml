/**:
  ros__parameters:
    class_names: ["CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"]
    voxels_num: [1, 20000, 256000]
    point_cloud_range: [-19.2, -14.4, -3.0, 19.2, 14.4, 5.0]
    voxel_size: [0.3, 0.3, 0.2]
    num_proposals: 24
    out_size_factor: 8
    max_points_per_voxel: 10
    use_intensity: false
    num_cameras: 0
