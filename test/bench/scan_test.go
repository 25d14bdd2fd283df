package bench

import (
	"fmt"
	"os/exec"
	"regexp"
	"strconv"

	"mmgate/test/internal/lab"
)

// scanSuite judges the kernels' own benchmark, in which each takes turns with a
// plain loop on the standard library.
func scanSuite() suite {
	scan := func(name, label string, factor float64) workload {
		return workload{name: name, rounds: 1, run: fastestKernel(name), rows: []row{
			{label + ", plain loop, ns", itself()},
			{label + ", fastest kernel, ns", itself()},
			{label + ", times faster than a plain loop", itself().atLeast(factor)},
		}}
	}
	return suite{
		name: "scan", title: "Trying one secret",
		contenders: []contender{{name: "mmgate", start: func(s *stage) *proxy { return &proxy{stage: s, host: lab.NewHost(s)} }}},
		workloads: []workload{
			scan("obfuscated2", "obfuscated2", 12),
			scan("hello517", "FakeTLS, 517 bytes", 6),
			scan("hello1800", "FakeTLS, 1,800 bytes", 5),
		},
	}
}

var kernelLine = regexp.MustCompile(`([\d.]+) ns/secret\s+([\d.]+) plain-ns/secret`)

func fastestKernel(handshake string) func(*proxy) ([]float64, error) {
	return func(p *proxy) (figures []float64, err error) {
		cmd := exec.Command("go", "test", "-vet=off", "-run", "^$", "-bench", "Kernels/^"+handshake+"$", "-benchtime", "40x",
			"./gateway/internal/resolver/internal/kernel")
		cmd.Dir = lab.Root(p)
		result := p.host.RunCmd(cmd)
		for _, match := range kernelLine.FindAllStringSubmatch(result.Stdout, -1) {
			ours, _ := strconv.ParseFloat(match[1], 64) // the pattern takes only numbers
			plain, _ := strconv.ParseFloat(match[2], 64)
			if figures == nil || ours < figures[1] {
				figures = []float64{plain, ours, plain / ours}
			}
		}
		if result.Code != 0 || figures == nil {
			return nil, fmt.Errorf("%v: exit %d: %s", cmd, result.Code, result.Output())
		}
		return figures, nil
	}
}
