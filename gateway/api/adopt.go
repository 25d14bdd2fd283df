package api

// AdoptPath takes an Adoption and answers with Adopted, on the admin socket alone.
const AdoptPath = "/v1/adopt"

// Adoption asks that users leave the config and the user files for the store.
type Adoption struct {
	Files   []string `json:"files,omitempty"`   // absolute paths; none for all
	Discard bool     `json:"discard,omitempty"` // remove the users instead
}

// Adopted is the answer to an Adoption.
type Adopted struct {
	Users int      `json:"users"`
	Files []string `json:"files"` // those that list users, adopted or not
}
