from mmfusion_cli.main import main

raise SystemExit(main())
