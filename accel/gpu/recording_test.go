package gpu

import (
	"reflect"
	"testing"
)

func TestTasksWaitOnlyForThoseTheyMust(t *testing.T) {
	at := func(starts ...Pointer) (spans []span) {
		for _, start := range starts {
			spans = append(spans, span{start: start, end: start + 10})
		}
		return spans
	}
	tasks := []*task{
		{reads: at(0), writes: at(10)},
		{reads: at(10), writes: at(20)},
		{reads: at(10), writes: at(30)},         // a second branch
		{reads: at(0), writes: at(40)},          // independent of all
		{reads: at(10, 20, 30), writes: at(50)}, // joins the branches, which implies the first task
		{reads: at(60), writes: at(5)},          // overwrites what the others read
	}
	var got [][]int
	for i, task := range tasks {
		task.link(tasks[:i])
		got = append(got, task.after)
	}
	if want := [][]int{nil, {0}, {0}, nil, {2, 1}, {4, 3}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
