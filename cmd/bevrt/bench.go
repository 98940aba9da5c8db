package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/bevrt/bevrt"
	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/loaders/onnx"
	"github.com/bevrt/bevrt/tensor"
)

type benchCommand struct {
	Model   string         `arg:"" help:"The .onnx file."`
	Runs    *int           `placeholder:"N" help:"Timed runs (default: about three seconds' worth, from 5 to 1000)."`
	Warmup  uint           `default:"2" placeholder:"N" help:"Runs before those, which are not counted (default: 2)."`
	Dim     map[string]int `mapsep:"none" placeholder:"NAME=N" help:"The extent of a named dimension in generated inputs (default: 1). Repeatable."`
	JSON    bool           `help:"Print one JSON object."`
	Profile bool           `help:"Time every step, in further runs."`
	Top     uint           `default:"25" placeholder:"N" help:"How many of the slowest steps the profile lists (default: 25; 0 for all)."`
	Trace   string         `placeholder:"FILE" help:"Write the steps' times for ui.perfetto.dev."`
	inputFlags
	engineFlags
}

const maxRuns = 10_000_000

func (c *benchCommand) Validate() error {
	switch {
	case c.Runs != nil && (*c.Runs < 1 || *c.Runs > maxRuns):
		return fmt.Errorf("--runs must be between 1 and %d", maxRuns)
	case len(c.Dim) > 0 && c.given():
		return errors.New("--dim is for generated inputs; files bring their own shapes")
	}
	return nil
}

type benchReport struct {
	Model     string          `json:"model"`
	Device    deviceName      `json:"device"`
	Precision accel.Precision `json:"precision"`
	Threads   int             `json:"threads"`
	Generated bool            `json:"generated_inputs"`
	Runs      int             `json:"runs"`
	Load      float64         `json:"load_ms"`
	First     float64         `json:"first_run_ms"`
	Min       float64         `json:"min_ms"`
	Median    float64         `json:"median_ms"`
	P90       float64         `json:"p90_ms"`
	P99       float64         `json:"p99_ms"`
	Max       float64         `json:"max_ms"`
	// WithCopies is the median with inputs and outputs in host memory, on a GPU.
	WithCopies  float64       `json:"with_copies_ms,omitempty"`
	Allocations uint64        `json:"allocations_per_run"`
	Slow        []slowStep    `json:"slow_steps,omitempty"`
	Profile     []stepProfile `json:"profile,omitempty"`
}

func (c *benchCommand) Run(env *environment) error {
	report := benchReport{
		Model: c.Model, Device: c.Device, Precision: c.Precision, Generated: !c.given(),
		Threads: cmp.Or(int(c.Threads), runtime.GOMAXPROCS(0)),
	}
	start := time.Now()
	g, err := onnx.Load(c.Model)
	if err != nil {
		return err
	}
	engine, err := c.compile(env, g)
	if err != nil {
		return err
	}
	report.Load, report.Slow = milliseconds(time.Since(start)), slowSteps(engine, c.Device)
	t := &timer{env: env, outputs: bevrt.Outputs{}}
	if t.inputs, err = c.inputs(env, engine.Inputs()); err != nil {
		return err
	}
	if t.context, err = engine.NewContext(); err != nil {
		return err
	}
	if err = c.measure(t, &report); err == nil && c.gpu != nil {
		err = c.measureOnDevice(t, &report)
	}
	if err != nil {
		if report.Generated {
			err = fmt.Errorf("%w (the inputs were generated: give real ones with --inputs)", err)
		}
		return err
	}
	if err := c.observe(t, &report); err != nil {
		return err
	}
	if c.JSON {
		return writeJSON(env.stdout, report)
	}
	return report.table(int(c.Top)).print(env.stdout)
}

func (c *benchCommand) inputs(env *environment, ports []bevrt.Port) (bevrt.Inputs, error) {
	if c.given() {
		return c.read(ports)
	}
	inputs, assumed, err := generateInputs(ports, c.Dim)
	if len(assumed) > 0 {
		env.notef("the generated inputs take %q to be 1: give --dim NAME=N or --inputs DIR for a realistic time", assumed)
	}
	return inputs, err
}

func (c *benchCommand) measure(t *timer, report *benchReport) error {
	runtime.GC() // loading leaves garbage, whose collection would disturb the runs
	warmup, err := t.times(int(min(c.Warmup, maxRuns)))
	if err != nil {
		return err
	}
	switch report.Runs = 5; {
	case c.Runs != nil:
		report.Runs = *c.Runs
	case len(warmup) > 0:
		report.Runs = int(min(max(3000/slices.Min(warmup), 5), 1000))
	}
	times, err := t.times(report.Runs)
	if err != nil {
		return err
	}
	report.First, report.Allocations = append(warmup, times[0])[0], t.allocations
	slices.Sort(times)
	report.Min, report.Max = times[0], times[len(times)-1]
	report.Median, report.P90, report.P99 = median(times), percentile(times, 90), percentile(times, 99)
	return nil
}

// measureOnDevice keeps the median so far as that with copies, and measures again without them.
func (c *benchCommand) measureOnDevice(t *timer, report *benchReport) (err error) {
	for kind, tensors := range map[string]map[string]*tensor.Tensor{"input ": t.inputs, "output ": t.outputs} {
		for name, host := range tensors {
			if tensors[name], err = t.context.Resident(kind+name, host); err != nil {
				return err
			}
		}
	}
	first := report.First
	report.WithCopies = report.Median
	err = c.measure(t, report)
	report.First = first
	return err
}

// observe makes further runs for the profile and the trace, since watching steps slows them.
func (c *benchCommand) observe(t *timer, report *benchReport) error {
	if !c.Profile && c.Trace == "" {
		return nil
	}
	p := new(profiler)
	t.context.Observe(p.record)
	if _, err := t.times(min(report.Runs, profileRuns)); err != nil {
		return err
	}
	if c.Profile {
		report.Profile = p.profile()
	}
	if c.Trace == "" {
		return nil
	}
	trace, err := p.trace()
	if err != nil {
		return err
	}
	return writeFiles(outputFile{c.Trace, trace})
}

// timer times runs into the same outputs, as a program in its steady state makes them.
type timer struct {
	env     *environment
	context *bevrt.Context
	inputs  bevrt.Inputs
	outputs bevrt.Outputs
	// allocations is the number per run, over the last call of times.
	allocations uint64
}

// times returns the milliseconds that each of n runs took.
func (t *timer) times(n int) ([]float64, error) {
	times := make([]float64, n)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := range times {
		start := time.Now()
		if err := t.context.Run(t.env.ctx, t.inputs, t.outputs); err != nil {
			return nil, err
		}
		times[i] = milliseconds(time.Since(start))
	}
	runtime.ReadMemStats(&after)
	t.allocations = (after.Mallocs - before.Mallocs) / uint64(max(n, 1))
	return times, nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func median(times []float64) float64 {
	sorted := slices.Sorted(slices.Values(times))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// percentile is the smallest of the sorted times that p percent do not exceed.
func percentile(sorted []float64, p float64) float64 {
	return sorted[int(math.Ceil(p*float64(len(sorted))/100))-1]
}

func (r *benchReport) table(top int) *table {
	t := new(table)
	t.linef("model\t%s", plain(r.Model))
	t.linef("device\t%s, %s, %d threads", r.Device, r.Precision, r.Threads)
	if r.Generated {
		t.linef("inputs\tgenerated")
	}
	t.linef("load\t%.1f ms", r.Load)
	t.linef("first run\t%.3f ms", r.First)
	t.linef("median\t%.3f ms over %d runs, with %d allocations in each", r.Median, r.Runs, r.Allocations)
	t.linef("spread\tmin %.3f, p90 %.3f, p99 %.3f, max %.3f ms", r.Min, r.P90, r.P99, r.Max)
	if r.WithCopies > 0 {
		t.linef("with copies\t%.3f ms", r.WithCopies)
	}
	listSlowSteps(t, r.Slow)
	if r.Profile != nil {
		listProfile(t, r.Profile, top)
	}
	return t
}
