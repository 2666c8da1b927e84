from pi_jax.cli import main

raise SystemExit(main())
