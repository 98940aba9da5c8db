// Package bevformer opens BEVFormer models (tiny, small and base) as detectors.
//
// A folder holds one .onnx file of any name, with or without TensorRT's plugin nodes. The model
// builds on its previous frame, so give a sequence of frames to one models.Stream.
package bevformer

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/internal/assemble"
	"github.com/bevrt/bevrt/ops/std"
	"github.com/bevrt/bevrt/plugins/boxes"
	"github.com/bevrt/bevrt/plugins/camera"
	"github.com/bevrt/bevrt/tensor"
)

// Open loads a folder, or the .onnx file that path names.
func Open(path string, options ...models.Option) (*models.Detector, error) {
	return assemble.Family(pipeline).Open(path, options)
}

// OpenFS loads the folder at the root of a file system, such as an embedded one.
func OpenFS(fsys fs.FS, options ...models.Option) (*models.Detector, error) {
	return assemble.Family(pipeline).OpenFS(fsys, options)
}

// The file's ports that the pipeline keeps as its own.
const (
	previousInput    = "prev_bev"
	usePreviousInput = "use_prev_bev"
	busInput         = "can_bus"
	projectionsInput = "lidar2img"
	mapOutput        = "bev_embed"
)

const (
	padding  = 32  // the sides of the images are multiples of it
	maxBoxes = 300 // the best scores that are decoded
)

// model is what a pipeline's feeders share.
type model struct {
	assemble.Params
	image []int // [1, cameras, 3, height, width]
	bev   []int
}

func pipeline(folder *assemble.Folder, options models.Options) (models.Pipeline, error) {
	name, err := folder.Only()
	if err != nil {
		return models.Pipeline{}, err
	}
	file, err := folder.Load(name)
	if err != nil {
		return models.Pipeline{}, err
	}
	m, err := newModel(folder, file, options)
	if err != nil {
		return models.Pipeline{}, err
	}
	b := assemble.NewBuilder()
	prepare, err := m.prepare()
	if err != nil {
		return models.Pipeline{}, err
	}
	pictures, err := b.Pictures(&m.Params, m.image[1], prepare)
	if err != nil {
		return models.Pipeline{}, err
	}
	b.Stage = "encoder and decoder"
	outputs := b.Join(file, assemble.Values{
		"image":          b.Reshape(pictures, m.image...),
		previousInput:    b.Input(previousInput, tensor.Float32, m.bev...),
		usePreviousInput: b.Input(usePreviousInput, tensor.Float32, 1),
		busInput:         b.Input(busInput, tensor.Float32, len(bus{})),
		projectionsInput: b.Input(projectionsInput, tensor.Float32, 1, m.image[1], 4, 4),
	}, mapOutput, "outputs_classes", "outputs_coords")
	b.Split("camera backbone", func(n *graph.Node) bool { return n.OpType == "Conv" })
	b.Output(mapOutput, b.Expect(mapOutput, outputs[0], tensor.Float32, m.bev...))

	p, err := m.decode(b, outputs[1], outputs[2])
	p.Info = m.Info("BEVFormer")
	p.Info.Cameras, p.NewFeeder = m.image[1], func(c *bevrt.Context) (models.Feeder, error) { return newFeeder(m, c) }
	return p, err
}

func newModel(folder *assemble.Folder, file *assemble.File, options models.Options) (*model, error) {
	image, imageErr := file.Shape("image", 5)
	bev, bevErr := file.Shape(previousInput, 3)
	if err := cmp.Or(imageErr, bevErr); err != nil {
		return nil, fmt.Errorf("it is neither a BEVFormer model nor a BEVFusion folder: %w", err)
	}
	if slices.Contains(image, 0) || slices.Contains(bev, 0) {
		return nil, fmt.Errorf("%s: the shapes of image and %s must be fixed", file.Name, previousInput)
	}
	if options.PastSweeps != nil && *options.PastSweeps != 0 {
		return nil, fmt.Errorf("%s reads no lidar, so it takes no past sweeps", file.Name)
	}
	m := &model{Params: assemble.NuScenes(), image: image, bev: bev}
	m.Range = [6]float64{-51.2, -51.2, -5, 51.2, 51.2, 3}
	// Small and base have a backbone from Caffe, which has deformable convolutions and takes its
	// pictures as BGR, unscaled. A file without plugins has no such nodes, but has their size.
	deformable := slices.ContainsFunc(file.Nodes, func(n *graph.Node) bool {
		return strings.Contains(n.OpType, "Deform") && strings.Contains(n.OpType, "Conv")
	})
	if size := [2]int(image[3:]); deformable || size == [2]int{736, 1280} || size == [2]int{928, 1600} {
		m.ChannelOrder, m.Std = "bgr", [3]float32{1, 1, 1}
		slices.Reverse(m.Mean[:])
	}
	if err := folder.ReadParams(&m.Params); err != nil {
		return nil, err
	}
	m.ScaleX = cmp.Or(m.ScaleX, m.ScaleY, float64(image[4])/float64(m.RawWidth))
	m.ScaleY = cmp.Or(m.ScaleY, m.ScaleX)
	return m, m.Settle(options)
}

// prepare scales the whole picture, and pads it at the right and the bottom.
func (m *model) prepare() (camera.Prepare, error) {
	axis := func(source int, scale float64, size int) camera.Axis {
		filled := assemble.Scaled(source, scale)
		return camera.Axis{Source: source, Size: size, Filled: filled, Step: float32(source) / float32(filled)}
	}
	p := camera.Prepare{X: axis(m.RawWidth, m.ScaleX, m.image[4]), Y: axis(m.RawHeight, m.ScaleY, m.image[3]), Mean: m.Mean, Std: m.Std}
	if min(p.X.Size-p.X.Filled, p.Y.Size-p.Y.Filled) < 0 || max(p.X.Size-p.X.Filled, p.Y.Size-p.Y.Filled) >= padding {
		return p, assemble.Mismatch("pictures of %d×%d, scaled to %d×%d, do not pad to the model's %d×%d",
			m.RawWidth, m.RawHeight, p.X.Filled, p.Y.Filled, p.X.Size, p.Y.Size)
	}
	return p, nil
}

// decode takes the best pairs of query and class from the decoder's last layer.
func (m *model) decode(b *assemble.Builder, logits, coords *graph.Value) (models.Pipeline, error) {
	b.Stage = "decode"
	last := func(what string, layers *graph.Value, width int) *graph.Value {
		layers = b.Expect(what, layers, tensor.Float32, assemble.Varies, 1, assemble.Varies, width)
		return b.Standard("Slice", nil, 1, layers, assemble.Ints(-1), assemble.Ints(tensor.MaxElements))[0]
	}
	logits = b.Reshape(last("outputs_classes, with a score for each of class_names,", logits, len(m.Classes)), -1)
	count := b.Add(std.Binary{Fn: std.Min}, b.Standard("Shape", nil, 1, logits)[0], assemble.Ints(maxBoxes))
	best := b.Standard("TopK", nil, 2, logits, count)
	classes := assemble.Ints(len(m.Classes))
	codes := b.Add(std.Gather{Axis: 0}, b.Reshape(last("outputs_coords", coords, 10), -1, 10), b.Add(std.Binary{Fn: std.Div}, best[1], classes))
	// The file has z between the second size and the third.
	codes = b.Add(std.Gather{Axis: 0}, b.Add(std.Transpose{Perm: []int{1, 0}}, codes), assemble.Ints(0, 1, 4, 2, 3, 5, 6, 7, 8, 9))
	decode := boxes.Decode{Cell: [2]float32{1, 1}, Limit: m.Limit(), WidthFirst: true}
	return b.Finish(&m.Params, decode, codes, b.Add(std.Unary{Fn: std.Sigmoid}, best[0]), b.Standard("Mod", nil, 1, best[1], classes)[0])
}
