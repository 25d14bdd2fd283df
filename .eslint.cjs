// For make lint, which also runs tsc. That knows the browser's names, so no-undef is left to it.
const { recommended } = require('@eslint/js').configs;

module.exports = [
  recommended,
  {
    linterOptions: { reportUnusedDisableDirectives: 'error' },
    rules: { 'no-undef': 'off', eqeqeq: 'error', 'no-eval': 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
];
