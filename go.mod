module github.com/bevrt/bevrt

go 1.26.8
