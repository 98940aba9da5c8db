package models

import (
	"context"

	"github.com/bevrt/bevrt"
)

// KeepOnDevice moves the last frame's inputs to the Engine's device, and returns a function that runs on them again.
func (s *Stream) KeepOnDevice() (again func(context.Context) error, err error) {
	in := bevrt.Inputs{}
	for name, t := range s.in {
		if in[name] = t; t.Storage().Device() == "" {
			if in[name], err = s.context.Resident("kept "+name, t); err != nil {
				return nil, err
			}
		}
	}
	return func(ctx context.Context) error { return s.context.Run(ctx, in, s.out) }, nil
}
