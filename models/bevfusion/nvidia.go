package bevfusion

import (
	"cmp"
	"slices"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/bevpool"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/plugins/lidar"
	"github.com/bevrt/bevrt/tensor"
)

// NVIDIA's files, each with the names that it may have, the preferred one first.
const (
	cameraFile = iota
	transformFile
	sparseFile
	fuserFile
	headFile
)

var nvidiaFiles = [...][]string{
	cameraFile:    {"camera.backbone.onnx"},
	transformFile: {"camera.vtransform.onnx"},
	sparseFile:    {"lidar.backbone.xyz.onnx", "lidar.backbone*.onnx", "bevfusion.scn*.onnx"},
	fuserFile:     {"fuser.onnx"},
	headFile:      {"head.bbox.onnx", "head.bbox.*.onnx"},
}

func isNVIDIA(folder *assemble.Folder) bool {
	names := folder.Match(slices.Concat(nvidiaFiles[:]...)...)
	return len(names) > 0 && (folder.Chosen == "" || slices.Contains(names, folder.Chosen))
}

func nvidia(folder *assemble.Folder, options models.Options) (models.Pipeline, error) {
	m := &model{params: nuScenes(), name: "BEVFusion (NVIDIA, camera and lidar)"}
	m.MinScore = 0.12
	if err := folder.ReadParams(&m.params); err != nil {
		return models.Pipeline{}, err
	}
	if err := m.settle(options); err != nil {
		return models.Pipeline{}, err
	}
	var files [len(nvidiaFiles)]*assemble.File
	for i, names := range nvidiaFiles {
		var err error
		if files[i], err = folder.First(names...); err != nil {
			return models.Pipeline{}, err
		}
	}
	b := assemble.NewBuilder()
	points, lidarMap, err := m.nvidiaLidar(b, files[sparseFile])
	if err != nil {
		return models.Pipeline{}, err
	}
	cameraMap, err := m.nvidiaCameras(b, files[cameraFile], files[transformFile], points)
	if err != nil {
		return models.Pipeline{}, err
	}
	b.Stage = "fuser"
	middle := b.Join(files[fuserFile], assemble.Values{"camera": cameraMap, "lidar": lidarMap}, "middle")[0]
	b.Stage = "head"
	head := b.Join(files[headFile], assemble.Values{"middle": middle}, "score", "reg", "height", "dim", "rot", "vel")

	b.Stage = "decode"
	proposals := cmp.Or(m.Proposals, assemble.Varies)
	byClass := b.Expect("the head's score for each of class_names", head[0], tensor.Float32, 1, len(m.Classes), proposals)
	codes := b.Expect("the head's box codes", b.Add(std.Concat{Axis: 1}, head[1:]...), tensor.Float32, 1, 10, proposals)
	scores := b.Standard("ReduceMax", graph.Attributes{"axes": []int64{1}}, 1, byClass)[0]
	classes := b.Standard("ArgMax", graph.Attributes{"axis": int64(1)}, 1, byClass)[0]
	decode := boxes.Decode{Limit: m.Limit(), WidthFirst: true}
	return m.finish(b, decode, b.Reshape(codes, 10, -1), b.Reshape(scores, -1), b.Reshape(classes, -1))
}

// nvidiaLidar returns the points, which this dialect holds in float16, and their bird's-eye map.
func (m *model) nvidiaLidar(b *assemble.Builder, file *assemble.File) (points, bev *graph.Value, err error) {
	first, _ := intsOf(file, "SparseConvolution", "input_spatial_shape")
	_, last := intsOf(file, "ScatterDense", "input_spatial_shape")
	zyx := slices.ContainsFunc(file.Nodes, func(n *graph.Node) bool { return n.Attrs["format"] == "zyx" })
	if zyx {
		slices.Reverse(first)
		slices.Reverse(last)
	}
	grid, err := m.grid(first, last)
	if err != nil {
		return nil, nil, err
	}
	shape, err := file.Shape("0", 2)
	if err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(m.agreeOnFields(shape[1]), file.Rewrite()); err != nil {
		return nil, nil, err
	}
	m.PointsPerVoxel = cmp.Or(m.PointsPerVoxel, 10)
	points, voxels := m.voxelize(b, lidar.Voxelize{Grid: grid, Mean: true, ZYX: zyx, Batch: true}, true)
	inputs := assemble.Values{"0": b.RoundToHalves(voxels[lidar.Voxels]), "indices": voxels[lidar.Cells]}
	b.Stage = "sparse encoder"
	return points, b.Join(file, inputs, file.OnlyOutput())[0], nil
}

func (m *model) nvidiaCameras(b *assemble.Builder, backbone, transform *assemble.File, points *graph.Value) (*graph.Value, error) {
	image, err := backbone.Shape("img", 5)
	if err != nil {
		return nil, err
	}
	pooled, err := transform.Shape("feat_in", 4)
	if err != nil {
		return nil, err
	}
	const featureStride = 8
	m.FeatureHeight, m.FeatureWidth = cmp.Or(m.FeatureHeight, image[3]/featureStride), cmp.Or(m.FeatureWidth, image[4]/featureStride)
	f, err := m.newFrustum(image[1], image[3], image[4], [2]int(pooled[2:]))
	if err != nil {
		return nil, err
	}
	pictures, err := b.Pictures(&m.Params, f.cameras, f.prepare(m.Mean, m.Std))
	if err != nil {
		return nil, err
	}
	b.Stage = "depth images"
	depth := camera.Depth{
		Width: m.Width, Height: m.Height,
		Scale: [2]float32{float32(m.ScaleX), float32(m.ScaleY)}, Origin: [2]float32{float32(f.x.Origin), float32(f.y.Origin)},
	}
	depths := b.RoundToHalves(b.Add(depth, points, b.Input(projectionsInput, tensor.Float32, f.cameras, 4, 4)))

	b.Stage = "camera backbone"
	inputs := assemble.Values{"img": b.Reshape(pictures, image...), "depth": b.Reshape(depths, 1, f.cameras, 1, m.Height, m.Width)}
	lifted := b.Join(backbone, inputs, "camera_feature", "camera_depth_weights")

	b.Stage = "BEV pooling"
	features := b.Expect("the camera backbone's feature map", lifted[0], tensor.Float32, f.cameras, f.rows, f.columns, pooled[1])
	weights := b.Expect("its weights for the depths of d_bound", lifted[1], tensor.Float32, f.cameras, f.depths, f.rows, f.columns)
	cells, samples := (&graph.Symbol{Name: "filled_cells"}).Dim(), (&graph.Symbol{Name: "frustum_points"}).Dim()
	table := func(name string, length graph.Dim) *graph.Value { return b.InputOf(name, tensor.Int32, length) }
	sums := b.Add(bevpool.Pool{Grid: f.grid[:]}, features, table(poolCells, cells), table(poolStarts, cells), table(poolLengths, cells),
		table(poolPixels, samples), weights, table(poolSamples, samples))
	sums = b.Add(std.Transpose{Perm: []int{0, 3, 1, 2}}, b.Reshape(sums, 1, f.grid[0], f.grid[1], pooled[1]))
	m.newTables = func() tables { return new(poolTables) }

	b.Stage = "view transform"
	return b.Join(transform, assemble.Values{"feat_in": sums}, "feat_out")[0], nil
}

// intsOf returns a list attribute of the first and the last node of a type.
func intsOf(file *assemble.File, opType, attribute string) (first, last []int) {
	for _, n := range file.Nodes {
		if values, ok := n.Attrs[attribute].([]int64); ok && n.OpType == opType {
			if last = slices.Clone(tensor.Cast[int](values)); first == nil {
				first = slices.Clone(last)
			}
		}
	}
	return first, last
}

// The inputs that say how NVIDIA's camera features are pooled.
const (
	poolCells   = "pool_cells"
	poolStarts  = "pool_starts"
	poolLengths = "pool_lengths"
	poolPixels  = "pool_pixels"
	poolSamples = "pool_samples"
)

// poolTables is a sorted frustum as bevpool.Pool takes it.
type poolTables struct{ cells, starts, lengths, pixels []int32 }

func (t *poolTables) bind(f *frustum, s *sorted, in bevrt.Inputs) {
	t.cells, t.starts, t.lengths, t.pixels = t.cells[:0], t.starts[:0], t.lengths[:0], t.pixels[:0]
	for cell, start := range s.starts[:len(s.starts)-1] {
		if length := s.starts[cell+1] - start; length > 0 {
			t.cells, t.starts, t.lengths = append(t.cells, int32(cell)), append(t.starts, start), append(t.lengths, length)
		}
	}
	area, volume := int32(f.rows*f.columns), int32(f.depths*f.rows*f.columns)
	for _, sample := range s.samples {
		t.pixels = append(t.pixels, sample/volume*area+sample%area)
	}
	in[poolCells], in[poolStarts], in[poolLengths] = tensor.Vector(t.cells...), tensor.Vector(t.starts...), tensor.Vector(t.lengths...)
	in[poolPixels], in[poolSamples] = tensor.Vector(t.pixels...), tensor.Vector(s.samples...)
}
