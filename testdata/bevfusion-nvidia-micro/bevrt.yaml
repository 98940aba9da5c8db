point_cloud_range: [-19.2, -14.4, -5.0, 19.2, 14.4, 3.0]
voxel_size: [0.3, 0.3, 0.2]
d_bound: [1.0, 19.0, 1.5]
raw_image_height: 81
raw_image_width: 144
