package health

import (
	"fmt"
	"slices"
	"strings"

	"mmgate/gateway/api"
)

func (f *Facts) egressProblems() (problems []api.Problem) {
	if len(f.Egress) == 0 {
		return nil
	}
	cutOff := slices.Clone(f.Egress[0].Down)
	for _, way := range f.Egress {
		cutOff = slices.DeleteFunc(cutOff, func(dc int) bool { return !slices.Contains(way.Down, dc) })
		if len(way.Down) > 0 {
			problems = append(problems, api.Problem{
				Kind: "egress_down", Message: fmt.Sprintf("the way out %q does not reach DC %s (%s)", way.Name, listDCs(way.Down), way.Error),
				Fix: "repair it, or remove it from telegram.egress; it is used again once it answers, and mmgate doctor tries each way",
			})
		}
	}
	if len(cutOff) > 0 {
		problems = append(problems, api.Problem{
			Kind: "dc_unreachable", Outage: true, AffectsUsers: true, Message: "no way out reaches DC " + listDCs(cutOff),
			Fix: "repair a way, or add one to telegram.egress and run mmgate reload",
		})
	}
	return problems
}

func listDCs(dcs []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(dcs), "[]"), " ", ", ")
}
