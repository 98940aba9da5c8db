package gpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bevrt/bevrt/accel"
	"github.com/bevrt/bevrt/ops"
	"github.com/bevrt/bevrt/tensor"
)

// stream is an [accel.Queue].
type stream struct {
	device  *Device
	lane    Lane
	side    Lane // for uploads beside the work, once there have been any
	uploads []upload
	scratch scratch
	staging staging

	label string
	pending

	// faultWord holds the least site and detail raised so far, or all ones.
	faultWord Pointer
	faultCopy []byte
	watched   []site // those of the recording in flight
}

// pending is what has been recorded since the last Finish.
type pending struct {
	tasks  []*task
	sites  []site
	tables []accel.Buffer
}

func (p *pending) drop() (err error) {
	for _, table := range p.tables {
		err = errors.Join(err, table.Free())
	}
	*p = pending{}
	return err
}

// site is a place where a [Fault] may be raised.
type site struct {
	node     string
	describe func(detail int64) error
}

const (
	faultSize  = 8
	noFault    = 1<<64 - 1
	detailBits = 48
	maxSites   = 1<<(64-detailBits) - 1
)

// NewStream returns an [accel.Queue].
func (d *Device) NewStream() (accel.Stream, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transfer == nil {
		return nil, errClosed
	}
	s, err := d.newStream(d.options.Stream)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (d *Device) newStream(adopted Handle) (*stream, error) {
	lane, err := d.driver.NewLane(adopted)
	if err != nil {
		return nil, err
	}
	d.streams.Add(1)
	s := &stream{device: d, lane: lane, scratch: scratch{device: d}, staging: staging{device: d}, faultCopy: tensor.Aligned[byte](faultSize)}
	if s.faultWord, err = d.driver.Alloc(faultSize); err == nil {
		err = lane.Fill(s.faultWord, 0xff, faultSize)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Begin drops whatever a failed run left half recorded.
func (s *stream) Begin(<-chan struct{}) error {
	return s.drop()
}

// End waits for a failed run's work, which may still be using the caller's memory.
func (s *stream) End() error {
	clear(s.uploads)
	s.uploads, s.staging.downloads = s.uploads[:0], s.staging.downloads[:0]
	return s.Sync()
}

func (s *stream) Label(node string) { s.label = node }

func (s *stream) Copy(dst, src tensor.Storage) error {
	if err := s.send(s.lane, func(u upload) bool { return u.dst.Overlaps(dst) || u.dst.Overlaps(src) }); err != nil {
		return err
	}
	return s.staging.copy(s.lane, dst, src)
}

func (s *stream) Sync() error {
	if err := s.sendAll(); err != nil {
		return err
	}
	sites := s.watched
	if s.watched = nil; len(sites) > 0 {
		if err := s.Copy(tensor.HostStorage(s.faultCopy), s.device.storage(s.faultWord, faultSize)); err != nil {
			return err
		}
	}
	if err := s.staging.sync(s.lane); err != nil {
		return err
	}
	word := tensor.Cast[uint64](s.faultCopy)[0]
	if len(sites) == 0 || word == noFault {
		return nil
	}
	if err := s.lane.Fill(s.faultWord, 0xff, faultSize); err != nil {
		return err
	}
	raised := sites[word>>detailBits]
	if raised.describe == nil {
		return &accel.DataError{Node: raised.node, Err: errors.New("its input is not valid")}
	}
	return &accel.DataError{Node: raised.node, Err: raised.describe(int64(word&(1<<detailBits-1)) - 1<<(detailBits-1))}
}

func (s *stream) Close() error {
	if s.lane == nil {
		return nil
	}
	err := errors.Join(s.lane.Sync(), s.drop(), s.scratch.free(), s.staging.free(), s.device.driver.Free(s.faultWord), s.lane.Close())
	if s.side != nil {
		err = errors.Join(err, s.side.Close())
	}
	s.lane = nil
	s.device.streams.Add(-1)
	return err
}

// operandsOf returns a new list of the inputs and then the residual, which may be nil.
func operandsOf(c *ops.Call) tensor.List { return append(slices.Clip(c.Inputs()), c.Residual()) }

func (s *stream) record(c *ops.Call, kernel Kernel, varies bool) error {
	t := &task{node: s.label}
	for _, in := range operandsOf(c) {
		t.reads = appendSpans(t.reads, c, in)
	}
	for _, out := range c.Outputs() {
		t.writes = appendSpans(t.writes, c, out)
	}
	// An output's count is only written here if no input has it too.
	t.writes = slices.DeleteFunc(t.writes, func(w span) bool { return w.count && slices.Contains(t.reads, w) })
	if len(s.tasks) == 0 {
		s.scratch.release()
	}
	t.link(s.tasks)
	r, tensors := &Recorder{Call: c, Info: s.device.info, stream: s, task: t, varies: varies}, len(t.writes)
	if err := errors.Join(kernel.Record(r), r.err); err != nil {
		return err
	}
	if len(t.writes) > tensors {
		t.link(s.tasks) // for its scratch memory
	}
	if len(t.commands) > 0 {
		s.tasks = append(s.tasks, t)
	}
	return nil
}

func (s *stream) Finish() (accel.Recording, error) {
	if len(s.sites) > maxSites {
		return nil, fmt.Errorf("the model has %d checks of its data on the GPU, above the limit of %d", len(s.sites), maxSites)
	}
	if err := s.device.functions.compile(s.tasks); err != nil {
		return nil, err
	}
	r := s.pending
	s.pending = pending{}
	return &recording{stream: s, pending: r}, nil
}
