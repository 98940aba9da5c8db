// Package trt holds the small TensorRT plugins, most of which are standard operators in
// disguise, and the spellings that all of them share.
package trt

import "github.com/bevrt/bevrt/ops"

// Spellings adds the other ways in which exporters write a plugin of the default domain: with
// a "2" after its name, which only picks a kernel in TensorRT, and in their tools' own domains.
func Spellings(def ops.Def) ops.Def {
	return def.Alias(def.Name()+"2").In("trt.plugins", "mmdeploy", "mmcv")
}
