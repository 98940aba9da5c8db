/**:
  ros__parameters:
    class_names: ["CAR", "TRUCK", "CONSTRUCTION_VEHICLE", "BUS", "TRAILER", "BARRIER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN", "TRAFFIC_CONE"]
    voxels_num: [1, 20000, 160000]
    point_cloud_range: [-51.2, -51.2, -5.0, 51.2, 51.2, 3.0]
    voxel_size: [0.1, 0.1, 0.2]
    num_proposals: 200
    out_size_factor: 8
    max_points_per_voxel: 10
    use_intensity: false
    num_cameras: 0
    densification_num_past_frames: 0 # it was trained on single sweeps
