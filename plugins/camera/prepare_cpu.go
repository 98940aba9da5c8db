package camera

import (
	"github.com/bevrt/bevrt/accel/cpu"
	"github.com/bevrt/bevrt/ops"
)

// CPU works out the columns for every size of pixel, since a picture's format is only known at run time.
func (p Prepare) CPU(b *cpu.Build) (ops.Kernel, error) {
	k := &prepareKernel{Prepare: p, isa: b.ISA}
	for step := range k.columns {
		near, far, across := make([]int32, p.X.Filled), make([]int32, p.X.Filled), make([]float32, p.X.Filled)
		for i := range near {
			tap := p.X.Tap(i)
			near[i], far[i], across[i] = tap.Near*int32(step+1), tap.Far*int32(step+1), tap.Weight
		}
		k.columns[step] = cpu.NewPixelColumns(near, far, across)
	}
	return k, nil
}

type prepareKernel struct {
	Prepare
	isa     cpu.ISA
	columns [maxPixelStep]cpu.PixelColumns
}

const rowBlock = 16

func (k *prepareKernel) Run(c *ops.Call) error {
	formats, err := k.formats(c)
	if err != nil {
		return err
	}
	return cpu.For(c, len(formats)*cpu.Blocks(k.Y.Size, rowBlock), prepareJob{k, c, formats})
}

type prepareJob struct {
	*prepareKernel
	call    *ops.Call
	formats []Format
}

func (j *prepareJob) Do(w *cpu.Worker, index int) {
	blocks := cpu.Blocks(j.Y.Size, rowBlock)
	picture := index / blocks
	format, pixels, out := j.formats[picture], ops.Input[byte](j.call, 1+picture), ops.Output[float32](j.call, 0)
	row := cpu.PixelRow{Columns: &j.columns[format.PixelStep-1], Channels: format.Channels, Mean: j.Mean, FixedPoint: j.FixedPoint}
	for k, std := range j.Std {
		row.Scale[k] = 1 / std
	}
	source := func(y int32) []byte {
		line := pixels[int(y)*int(format.RowStep):]
		if len(line) < row.Columns.Reach() { // the last pixel's word would pass the end
			padded := cpu.Scratch[byte](w, row.Columns.Reach())
			copy(padded, line)
			return padded
		}
		return line
	}
	from, to := cpu.Block(j.Y.Size, rowBlock, index%blocks)
	for y := from; y < to; y++ {
		for k := range row.Dst {
			if row.Dst[k] = out[((picture*3+k)*j.Y.Size+y)*j.X.Size:][:j.X.Size]; y < j.Y.Filled {
				clear(row.Dst[k][j.X.Filled:])
			} else {
				clear(row.Dst[k])
			}
		}
		if y < j.Y.Filled {
			tap := j.Y.Tap(y)
			row.Upper, row.Lower, row.Down = source(tap.Near), source(tap.Far), tap.Weight
			row.Run(j.isa)
		}
	}
}
