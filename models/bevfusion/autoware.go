package bevfusion

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/plugins/lidar"
	"github.com/bevrt/bevrt/tensor"
)

// The names of Autoware's files. Of a folder with both models, the lidar one is the default.
var (
	autowareBodies    = []string{"bevfusion_lidar*.onnx", "bevfusion_camera_lidar*.onnx", "main_body*.onnx"}
	autowareBackbones = []string{"bevfusion_image_backbone.onnx", "*image_backbone*.onnx"}
)

const autowareParams = "*ml_package*.yaml"

func isAutoware(folder *assemble.Folder) bool {
	return len(folder.Match(autowareParams)) > 0 || slices.ContainsFunc(folder.Match(autowareBodies...), func(name string) bool {
		return folder.Chosen == "" || folder.Chosen == name
	})
}

func autoware(folder *assemble.Folder, options models.Options) (models.Pipeline, error) {
	body, err := autowareBody(folder)
	if err != nil {
		return models.Pipeline{}, err
	}
	fused := body.Input("image_feats") != nil
	m, err := autowareModel(folder, fused, options)
	if err != nil {
		return models.Pipeline{}, err
	}
	b := assemble.NewBuilder()
	points, inputs, err := m.autowareLidar(b, body)
	if err != nil {
		return models.Pipeline{}, err
	}
	if fused {
		m.name, inputs["points"] = "BEVFusion (Autoware, camera and lidar)", points
		if err := m.autowareCameras(b, folder, body, inputs); err != nil {
			return models.Pipeline{}, err
		}
	}
	b.Stage = "backbone and head"
	head := b.Join(body, inputs, "bbox_pred", "score", "label_pred")
	b.Split("view transform", func(n *graph.Node) bool { return n.OpType == "QuickCumsumCuda" })
	b.Split("sparse encoder", func(n *graph.Node) bool { return n.Domain == "autoware" })

	b.Stage = "decode"
	proposals := cmp.Or(m.Proposals, assemble.Varies)
	return m.finish(b, boxes.Decode{Limit: [3]float32{math.MaxFloat32, math.MaxFloat32, math.MaxFloat32}},
		b.Expect("bbox_pred, with a column for each of num_proposals,", head[0], tensor.Float32, 10, proposals),
		b.Expect("score", head[1], tensor.Float32, proposals), b.Expect("label_pred", head[2], tensor.Int64, proposals))
}

func autowareBody(folder *assemble.Folder) (*assemble.File, error) {
	if folder.Chosen == "" && len(folder.Match(autowareBodies...)) > 0 {
		return folder.First(autowareBodies...)
	}
	name, err := folder.Only()
	if err != nil {
		return nil, err
	}
	return folder.Load(name)
}

// autowareModel reads the parameters, with the defaults of Autoware's node for those that its
// ml_package file leaves out.
func autowareModel(folder *assemble.Folder, fused bool, options models.Options) (*model, error) {
	m := &model{params: nuScenes(), name: "BEVFusion (Autoware, lidar)"}
	m.MinScore, m.CircleRadius, m.IoU, m.CameraNames, m.MaxPoints, m.PastSweeps = 0.1, 0.5, 0.1, nil, 2_000_000, 1
	files := folder.Match(autowareParams)
	if len(files) > 1 {
		own := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return strings.Contains(strings.ToLower(name), "camera") != fused })
		if len(own) != 1 {
			return nil, fmt.Errorf("any of %q could hold the parameters: keep one", files)
		}
		files = own
	}
	if err := folder.ReadParams(&m.params, files...); err != nil {
		return nil, err
	}
	if err := m.settle(options); err != nil {
		return nil, err
	}
	if m.MinYawNorms == nil {
		m.MinYawNorms = slices.Repeat([]float32{0.3}, len(m.Classes))
		if i := slices.Index(m.Classes, assemble.Pedestrian); i >= 0 {
			m.MinYawNorms[i] = 0
		}
	}
	return m, nil
}

func (m *model) autowareLidar(b *assemble.Builder, body *assemble.File) (points *graph.Value, inputs assemble.Values, err error) {
	shape, err := body.Shape("voxels", 3)
	if err != nil {
		return nil, nil, err
	}
	first, last := intsOf(body, "GetIndicePairsImplicitGemm", "spatial_shape")
	if first == nil {
		first, last = intsOf(body, "GetIndicePairs", "spatial_shape")
	}
	grid, err := m.grid(first, last)
	err = cmp.Or(err, agree("max_points_per_voxel", &m.PointsPerVoxel, shape[1]), m.agreeOnFields(shape[2]), m.checkConstants(body, shape[2]))
	if err != nil {
		return nil, nil, err
	}
	points, voxels := m.voxelize(b, lidar.Voxelize{Grid: grid, ZYX: true}, false)
	return points, assemble.Values{"voxels": voxels[lidar.Voxels], "coors": voxels[lidar.Cells], "num_points_per_voxel": voxels[lidar.Counts]}, nil
}

// checkConstants holds the parameters to two facts that the file keeps in no shape: the number of
// classes, which is the depth of its OneHot, and the range to which it scales each mean point.
func (m *model) checkConstants(body *assemble.File, fields int) error {
	encoded := map[*graph.Value]bool{body.Input("voxels"): true}
	for _, n := range body.Nodes {
		operand := constantOf(n.Input(1))
		if n.OpType == "OneHot" && len(operand) == 1 && int(operand[0]) != len(m.Classes) {
			return assemble.Mismatch("class_names lists %d classes, but the model has %v", len(m.Classes), operand[0])
		}
		if n.Domain != "" || !encoded[n.Input(0)] || len(n.Outputs) == 0 {
			continue
		}
		encoded[n.Outputs[0]] = true
		shift := n.Input(0).Producer
		if n.OpType != "Div" || len(operand) != fields || shift == nil || shift.OpType != "Sub" {
			continue
		}
		if low := constantOf(shift.Input(1)); len(low) == fields {
			scaled := []float64{low[0], low[1], low[2], low[0] + operand[0], low[1] + operand[1], low[2] + operand[2]}
			if !slices.EqualFunc(scaled, m.Range[:], func(a, b float64) bool { return math.Abs(a-b) < 0.01 }) {
				return assemble.Mismatch("point_cloud_range is %v, but the model scales its points to %.6g", m.Range, scaled)
			}
		}
	}
	return nil
}

// constantOf returns the contents of a small initializer or Constant node, or nil.
func constantOf(v *graph.Value) []float64 {
	if v == nil {
		return nil
	}
	t := v.Const
	if v.Producer != nil && v.Producer.OpType == "Constant" {
		t, _ = v.Producer.Attrs["value"].(*tensor.Tensor)
	}
	if t == nil || t.Size() > lidar.NumFields {
		return nil
	}
	return tensor.Values[float64](t)
}

// autowareCameras adds the image backbone, and gives inputs the body's other camera inputs.
func (m *model) autowareCameras(b *assemble.Builder, folder *assemble.Folder, body *assemble.File, inputs assemble.Values) error {
	backbone, err := folder.First(autowareBackbones...)
	if err != nil {
		return fmt.Errorf("%s reads camera features, but %w", body.Name, err)
	}
	image, err := backbone.Shape("imgs", 4)
	if err != nil {
		return err
	}
	features, err := body.Shape("image_feats", 4)
	if err != nil {
		return err
	}
	var pooled [2]int
	for _, n := range body.Nodes {
		if n.OpType == "QuickCumsumCuda" {
			x, _ := n.Attrs["height"].(int64)
			y, _ := n.Attrs["width"].(int64)
			pooled = [2]int{int(x), int(y)}
		}
	}
	err = cmp.Or(agree("image_feature_dim", &m.FeatureDepth, features[1]),
		agree("features_height", &m.FeatureHeight, features[2]), agree("features_width", &m.FeatureWidth, features[3]))
	if err != nil {
		return err
	}
	f, err := m.newFrustum(cmp.Or(image[0], features[0]), image[2], image[3], pooled)
	if err != nil {
		return err
	}
	pictures, err := b.Pictures(&m.Params, f.cameras, f.prepare([3]float32{}, [3]float32{1, 1, 1})) // the backbone normalises
	if err != nil {
		return err
	}
	b.Stage = "camera backbone"
	kept := (&graph.Symbol{Name: "frustum_points"}).Dim()
	maps.Copy(inputs, assemble.Values{
		"image_feats":    b.Join(backbone, assemble.Values{"imgs": pictures}, "image_feats")[0],
		"lidar2image":    b.Input(projectionsInput, tensor.Float32, f.cameras, 4, 4),
		"img_aug_matrix": graph.Constant("img_aug_matrix", f.augmentations()),
		rankCells:        b.InputOf(rankCells, tensor.Int32, kept, graph.Fixed(4)),
		rankKept:         b.Input(rankKept, tensor.Bool, f.size()),
		rankRanks:        b.InputOf(rankRanks, tensor.Int64, kept),
		rankOrder:        b.InputOf(rankOrder, tensor.Int64, kept),
	})
	m.newTables = func() tables { return new(rankTables) }
	return nil
}

// The inputs that say how Autoware's camera features are pooled.
const (
	rankCells = "geom_feats"
	rankKept  = "kept"
	rankRanks = "ranks"
	rankOrder = "indices"
)

// rankTables is a sorted frustum as Autoware's main body takes it.
type rankTables struct {
	kept          []bool
	places, cells []int32 // a point's place among those kept; x, y, z and batch of each kept one
	ranks, order  []int64
}

func (t *rankTables) bind(f *frustum, s *sorted, in bevrt.Inputs) {
	t.kept, t.places, t.cells, t.ranks, t.order = t.kept[:0], t.places[:0], t.cells[:0], t.ranks[:0], t.order[:0]
	var place int32
	for _, cell := range s.cells {
		if t.kept, t.places = append(t.kept, cell >= 0), append(t.places, place); cell >= 0 {
			place++
		}
	}
	for _, sample := range s.samples {
		cell := s.cells[sample]
		t.cells = append(t.cells, cell/int32(f.grid[1]), cell%int32(f.grid[1]), 0, 0)
		t.ranks, t.order = append(t.ranks, int64(cell)), append(t.order, int64(t.places[sample]))
	}
	in[rankCells], in[rankKept] = tensor.Of(t.cells, len(t.ranks), 4), tensor.Vector(t.kept...)
	in[rankRanks], in[rankOrder] = tensor.Vector(t.ranks...), tensor.Vector(t.order...)
}
