package health

import (
	"fmt"

	"mmgate/gateway/api"
)

// blockProblems names the largest blocks, so that a wide one does not fill the screen.
func (f *Facts) blockProblems() (problems []api.Problem) {
	const most = 3
	for i := range f.Blocks {
		if f.Blocks[i].Alarm {
			problems = append(problems, f.Blocks[i].Problem())
		}
	}
	if len(problems) > most+1 {
		problems[most].Message = fmt.Sprintf("there are %d more blocks", len(problems)-most)
		problems[most].Fix = "mmgate blocks lists them all"
		return problems[:most+1]
	}
	return problems
}
