package health

import (
	"cmp"
	"strings"
	"time"

	"mmgate/gateway/api"
)

func (f *Facts) certificateProblems(now time.Time) (problems []api.Problem) {
	for _, cert := range f.Certificates {
		if problem := cert.Problem(now); problem != "" {
			cause, fix, _ := strings.Cut(problem, "; ")
			problems = append(problems, api.Problem{
				Kind: "certificate", Outage: !cert.Valid(now), Message: cause, Fix: cmp.Or(fix, "read the gateway's log"),
			})
		}
	}
	return problems
}

// CertificateStatus lists the certificates as the API shows them.
func (f *Facts) CertificateStatus() []api.CertificateStatus {
	all := []api.CertificateStatus{}
	for _, cert := range f.Certificates {
		s := api.CertificateStatus{ID: cert.ID, Names: append([]string{}, cert.Names...)}
		if !cert.NotAfter.IsZero() {
			s.Expires = new(cert.NotAfter.UTC())
		}
		all = append(all, s)
	}
	return all
}
