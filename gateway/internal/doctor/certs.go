package doctor

import (
	"context"
	"strings"
	"time"
)

// checkCertificates judges the certificates in use, and the files that the next start or reload would read.
func (e *exam) checkCertificates(context.Context) (found []Finding) {
	plan, err := e.tls()
	if err != nil {
		found = Failure.explain(err.Error(), "correct the file")
	}
	inUse := plan.Certs.Status()
	if e.Running != nil {
		inUse = e.Running.Certificates()
	}
	now := time.Now()
	for _, cert := range inUse {
		verdict := []Finding{OK.say("for %s, valid until %s", strings.Join(cert.Names, ", "), cert.NotAfter.UTC().Format(time.DateOnly))}
		if problem := cert.Problem(now); problem != "" {
			severity := Failure
			if cert.Valid(now) {
				severity = Warning
			}
			verdict = severity.explain(problem, "read the gateway's log")
		}
		found = append(found, about(cert.ID, verdict...)...)
	}
	return found
}
