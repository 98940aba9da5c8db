package gpu

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// routines picks the fastest library routine for each problem, once.
type routines struct {
	device *Device
	cache  cache
	timing func(Lane, choice, Operands) (time.Duration, error)

	mu     sync.Mutex
	chosen map[any]choice

	racingWays sync.Mutex // taken before mu, since a way may use a routine
	ways       map[string]string
}

// choice is a prepared routine. Its Routine is nil if the libraries have none.
type choice struct {
	Routine
	workspace int
}

const (
	maxTrials    = 20        // routines of one library that are timed for a problem
	maxWorkspace = 256 << 20 // bytes
	trialRepeats = 6         // runs in one timing
	smallNumber  = 0x2c      // as every byte of any floating-point type
)

func (rs *routines) choose(problem any) (choice, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if known, ok := rs.chosen[problem]; ok {
		return known, nil
	}
	all, err := rs.candidates(problem)
	if err != nil {
		return choice{}, err
	}
	var name string
	var best choice
	key := fmt.Sprintf("%#v", problem)
	if rs.cache.read(key, &name) {
		if i := slices.IndexFunc(all, func(r Routine) bool { return r.Name() == name }); i >= 0 {
			best = prepare(all[i])
		}
	}
	if best.Routine == nil && len(all) > 0 {
		if best, err = rs.race(problem, all); best.Routine != nil {
			rs.cache.write(key, best.Name())
		}
	}
	for _, r := range all {
		if r != best.Routine {
			err = errors.Join(err, r.Close())
		}
	}
	if err == nil {
		rs.chosen[problem] = best
	}
	return best, err
}

// candidates lists the libraries' first few routines, and our own where they may win.
func (rs *routines) candidates(problem any) (all []Routine, err error) {
	problems := []any{problem}
	if c, ok := problem.(Convolution); ok && c.pointwise() {
		problems = []any{c.product(), c}
	}
	for _, p := range problems {
		found, failure := rs.device.driver.Routines(p)
		for _, r := range found[min(len(found), maxTrials):] {
			failure = errors.Join(failure, r.Close())
		}
		all, err = append(all, found[:min(len(found), maxTrials)]...), errors.Join(err, failure)
	}
	return append(all, rs.device.tiledRoutines(problem, len(all) > 0)...), err
}

func prepare(r Routine) choice {
	workspace, err := r.Prepare()
	if err != nil || workspace > maxWorkspace {
		return choice{}
	}
	return choice{r, workspace}
}

// race times routines on memory of its own, since a run's memory may hold live data.
func (rs *routines) race(problem any, all []Routine) (best choice, err error) {
	var entrants []choice
	workspace := 0
	for _, r := range all {
		if c := prepare(r); c.Routine != nil {
			entrants, workspace = append(entrants, c), max(workspace, c.workspace)
		}
	}
	var on Operands
	sizes, total := append(operandSizes(problem), workspace), 0
	for _, size := range sizes {
		total += roundUp(size, alignment)
	}
	driver := rs.device.driver
	memory, err := driver.Alloc(total)
	if err != nil {
		return choice{}, err
	}
	lane, err := driver.NewLane(0)
	if err != nil {
		return choice{}, errors.Join(err, driver.Free(memory))
	}
	defer func() { err = errors.Join(err, lane.Sync(), lane.Close(), driver.Free(memory)) }()
	at := memory
	for i, p := range []*Pointer{&on.In, &on.Weights, &on.Bias, &on.Residual, &on.Out, &on.Workspace} {
		if sizes[i] > 0 {
			*p, at = at, at+Pointer(roundUp(sizes[i], alignment))
		}
	}
	if err := lane.Fill(memory, smallNumber, total); err != nil {
		return choice{}, err
	}
	best, _ = rs.quickest(lane, entrants, on) // the caller may have other means
	return best, nil
}

// quickest passes over entrants that refuse to run, and returns their errors.
func (rs *routines) quickest(lane Lane, entrants []choice, on Operands) (best choice, refusals error) {
	var fastest time.Duration
	for _, c := range entrants {
		took, err := rs.timing(lane, c, on)
		// A later one must win clearly, so that noise seldom decides.
		if refusals = errors.Join(refusals, err); err == nil && (best.Routine == nil || took < fastest-fastest/50) {
			best, fastest = c, took
		}
	}
	return best, refusals
}

// trial times a routine inside a CUDA graph, where the host's cost of a call does not count.
func trial(lane Lane, c choice, on Operands) (best time.Duration, err error) {
	if err := c.Run(lane, on); err != nil {
		return 0, err
	}
	graph, err := lane.Capture([][]int{nil}, func(int) (err error) {
		for i := 0; i < trialRepeats && err == nil; i++ {
			err = c.Run(lane, on)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	for i := 0; i < 3 && err == nil; i++ {
		var took time.Duration
		if took, err = lane.Time(graph.Launch); i == 0 || took < best {
			best = took
		}
	}
	return best, errors.Join(err, graph.Close())
}

// operandSizes gives the bytes of In, Weights, Bias, Residual and Out.
func operandSizes(problem any) []int {
	present := func(is bool, size int) int {
		if is {
			return size
		}
		return 0
	}
	if c, ok := problem.(Convolution); ok {
		size := c.Type.Size()
		out := c.Batch * c.Out[0] * c.Out[1] * c.Filters * c.OutType.Size()
		return []int{
			c.Batch * c.In[0] * c.In[1] * c.Channels * size, c.Filters * c.Kernel[0] * c.Kernel[1] * c.Channels / c.Groups * size,
			present(c.Bias, c.Filters*c.OutType.Size()), present(c.Residual, out), out,
		}
	}
	p := problem.(Product)
	bytes := func(m Matrix, rows, columns int) int {
		if m.Transposed {
			rows, columns = columns, rows
		}
		return ((p.Batch-1)*m.BatchStep + (rows-1)*m.Step + columns) * m.Type.Size()
	}
	return []int{
		bytes(p.In, p.M, p.K), bytes(p.Weights, p.K, p.N), present(p.Bias, p.N*p.Out.Type.Size()),
		bytes(p.Residual, p.M, p.N), bytes(p.Out, p.M, p.N),
	}
}

func (rs *routines) close() (err error) {
	for _, c := range rs.chosen {
		if c.Routine != nil {
			err = errors.Join(err, c.Close())
		}
	}
	return err
}
