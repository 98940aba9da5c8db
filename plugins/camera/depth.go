package camera

import (
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/graph"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// Depth draws points, float32 [P,F] with x, y and z first, as each camera sees them. Input 1,
// float32 [N,4,4], takes a point to (u·d, v·d, d). With d limited to [1e-5, 1e5], the point lands
// on the pixel that holds (u·Scale[0] − Origin[0], v·Scale[1] − Origin[1]). The output, float32
// [N,Height,Width], has the d of the last point on each pixel, and zero where there is none.
type Depth struct {
	Width, Height int
	Scale, Origin [2]float32
}

func (Depth) String() string { return "DepthImages" }

// Infer gives each camera an image.
func (d Depth) Infer(c *ops.Check) error {
	c.Arity(2, 2)
	fields, _ := c.Input(0, tensor.Float32, "[P,F]").Dim(1).Int()
	c.Require(fields >= 3, "a point must have at least x, y and z")
	c.Input(1, tensor.Float32, "[N,4,4]")
	c.Output(0, tensor.Float32, c.Named("N"), graph.Fixed(d.Height), graph.Fixed(d.Width))
	return c.Err()
}

// Reference defines the result.
func (d Depth) Reference(c *ops.Call) error {
	job := d.job(c)
	for camera := range c.In(1).Dim(0) {
		job.Do(nil, camera)
	}
	return nil
}

// CPU draws the cameras side by side.
func (d Depth) CPU(*cpu.Build) (ops.Kernel, error) {
	return ops.KernelFunc(func(c *ops.Call) error { return cpu.For(c, c.In(1).Dim(0), d.job(c)) }), nil
}

type depthJob struct {
	Depth
	points, matrices, images []float32
	fields                   int
}

func (d Depth) job(c *ops.Call) depthJob {
	return depthJob{d, ops.Input[float32](c, 0), ops.Input[float32](c, 1), ops.Output[float32](c, 0), c.In(0).Dim(1)}
}

// project applies one row of a matrix. The conversions keep Go from fusing a product into the sum,
// as it does on arm64, so a point falls into the same pixel on every machine.
func project(row []float32, p *[3]float32) float32 {
	return float32(row[0]*p[0]) + float32(row[1]*p[1]) + float32(row[2]*p[2]) + row[3]
}

func (j *depthJob) Do(_ *cpu.Worker, camera int) {
	image, m := j.images[camera*j.Height*j.Width:][:j.Height*j.Width], *(*[12]float32)(j.matrices[camera*16:])
	clear(image)
	for at := 0; at < len(j.points); at += j.fields {
		p := (*[3]float32)(j.points[at:])
		depth := project(m[8:], p)
		if depth < 1e-5 { // comparisons are much cheaper than min and max, which order NaN and signed zeros
			depth = 1e-5
		} else if depth > 1e5 {
			depth = 1e5
		}
		u := float32(project(m[0:], p)/depth*j.Scale[0]) - j.Origin[0]
		if !(u >= 0 && u < float32(j.Width)) {
			continue
		}
		v := float32(project(m[4:], p)/depth*j.Scale[1]) - j.Origin[1]
		if v >= 0 && v < float32(j.Height) {
			image[int(v)*j.Width+int(u)] = depth
		}
	}
}
