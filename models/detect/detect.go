// Package detect opens a model folder of any family that bevrt knows.
package detect

import (
	"github.com/bevrt/bevrt/models"
	"github.com/bevrt/bevrt/models/bevformer"
	"github.com/bevrt/bevrt/models/bevfusion"
)

// Open loads a BEVFusion or BEVFormer folder, which it tells apart by the names of their files.
// If a folder holds several models, path may name the .onnx file to use.
func Open(path string, options ...models.Option) (*models.Detector, error) {
	if bevfusion.Holds(path) {
		return bevfusion.Open(path, options...)
	}
	return bevformer.Open(path, options...)
}
