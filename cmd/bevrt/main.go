// Command bevrt runs, checks, times and explains ONNX models.
//
// Results go to standard output; progress and errors to standard error.
// The exit status is 0, 1 for a failure, or 2 for a wrong call.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/alecthomas/kong"
)

// commands has one field, and one file, for each subcommand.
type commands struct {
	Demo      demoCommand      `cmd:"" help:"Detect objects in a simulated street with a built-in model, and draw them."`
	Detect    detectCommand    `cmd:"" help:"Find 3D boxes in point clouds and pictures."`
	Run       runCommand       `cmd:"" help:"Run a model on tensor files."`
	Verify    verifyCommand    `cmd:"" help:"Check models against their expected outputs."`
	Bench     benchCommand     `cmd:"" help:"Time a model."`
	Inspect   inspectCommand   `cmd:"" help:"Describe a model, even one that cannot run."`
	Compare   compareCommand   `cmd:"" help:"Find the first node at which the fast plan leaves the reference, or yields NaN or Inf."`
	Calibrate calibrateCommand `cmd:"" help:"Write a model whose layers run in int8, from sample frames."`

	Version kong.VersionFlag `help:"Print the version."`
}

// release is set by scripts/release.
var release string

// version is the release, or else what Go recorded of the checkout.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && release == "" {
		return build.Main.Version
	}
	return release
}

const (
	exitFailure   = 1
	exitWrongCall = 2
)

// wrongCall marks an error in the arguments that only shows after parsing.
type wrongCall struct{ error }

// environment is what a subcommand's Run method receives.
type environment struct {
	ctx            context.Context
	stdout, stderr io.Writer
	// closers are closed, last first, when the subcommand has returned.
	closers []io.Closer
}

// notef tells the user something that is not a result.
func (e *environment) notef(format string, args ...any) {
	_, _ = fmt.Fprintf(e.stderr, "bevrt: "+format+"\n", args...)
}

// closeSince closes all but the first n closers. The work is done by then, so a failure is only noted.
func (e *environment) closeSince(n int) {
	for _, closer := range slices.Backward(e.closers[n:]) {
		if err := closer.Close(); err != nil {
			e.notef("%v", err)
		}
	}
	e.closers = slices.Delete(e.closers, n, len(e.closers))
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	env := &environment{ctx: ctx, stdout: stdout, stderr: stderr}
	helped := false
	parser := kong.Must(new(commands), kong.Name("bevrt"), kong.Description("Runs ONNX models for driving perception."),
		kong.Vars{"version": "bevrt " + version()}, kong.Writers(stdout, stderr), kong.Exit(func(int) { helped = true }))
	call, err := parser.Parse(args)
	switch {
	case helped:
		return 0
	case err != nil:
		err = wrongCall{err}
	default:
		err = call.Run(env)
	}
	env.closeSince(0)
	switch {
	case err == nil:
		return 0
	case errors.As(err, new(wrongCall)):
		env.notef("%v\nSee bevrt --help.", err)
		return exitWrongCall
	case ctx.Err() != nil:
		env.notef("interrupted")
	default:
		env.notef("%v", err)
	}
	return exitFailure
}
