connections:
  github: { url: https://api.github.com }

modules:
  greet: { path: ./modules/greet }
