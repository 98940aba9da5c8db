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
    num_cameras: 6
    d_bound: [1.0, 19.0, 1.5]
    x_bound: [-19.2, 19.2, 1.2]
    y_bound: [-14.4, 14.4, 1.2]
    z_bound: [-10.0, 10.0, 20.0]
    raw_image_height: 81
    raw_image_width: 144
    img_aug_scale_x: 0.48
    img_aug_scale_y: 0.48
    roi_height: 32
    roi_width: 64
    features_height: 4
    features_width: 8
    num_depth_features: 12
    image_feature_dim: 12
