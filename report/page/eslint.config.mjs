import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "write"];

export default [
  js.configs.recommended,
  {
    rules: {
      // The scripts share one scope, so only the type checker knows which names exist.
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      eqeqeq: "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Names from a trace must stay text." })),
      ],
    },
  },
  { files: ["*.js"], languageOptions: { sourceType: "script" } },
];
